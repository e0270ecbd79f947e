"""The README beside an adapter, which says what to set in each player."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from woodshed_schemas.display.printing import printable_page
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.files import write_text
from woodshed_schemas.messages import worded
from woodshed_schemas.models.names import HUB_ID
from woodshed_schemas.runs.any_adapter import short_name
from woodshed_schemas.settings import FAMILIES, SongSettings
from woodshed_schemas.settings.players import Program

Notes = Mapping[str, Any]  # what an adapter's file says about itself
_RECIPE = ("lr", "optimizer", "schedule", "batch_size", "accumulate", "dropout", "seed")


@dataclass(frozen=True)
class Card:
    """What a model card says beyond the notes, where the run is at hand."""

    settings: SongSettings
    verdict: str | None = None


@dataclass(frozen=True)
class Advice:
    """What a family has to say of one adapter."""

    title: str
    notes: Notes
    playback: Sequence[str]  # paragraphs
    in_brief: Sequence[str]  # the same for one player, as the answer to `woodshed export`
    in_player: Mapping[str, str] = field(default_factory=dict)
    about: Sequence[str] = ()
    hearing: str = "--model MODEL --adapter FOLDER"

    def for_player(self, player: Program, first: str = "") -> str:
        return f"For {player.title}, {first}{player.loading} {self.in_player.get(player.name, '')}".strip()


def write_readme(
    folder: Path,
    advice: Advice,
    players: Sequence[Program],
    direct: Sequence[str],
    remarks: Sequence[str] = (),
    card: Card | None = None,
) -> None:
    """`direct` names the players that load this folder as it is."""
    notes = advice.notes
    made = f"after {notes['step']} steps in Woodshed" if "step" in notes else "exported by Woodshed"
    lines = []
    for player in players:
        first = f"first run `woodshed export FOLDER --for {player.name} --out NEW`, then "
        lines.append(advice.for_player(player, "" if player.name in direct else first))
    lines.append(f"In Woodshed, run `woodshed sample {advice.hearing} --prompt TEXT --out song.wav`.")
    paragraphs = [
        _card_header(notes, card),
        f"# An adapter for {advice.title}",
        f"A {notes['kind']} adapter of rank {notes['rank']}, {made}.",
        *advice.about,
        *_quoted({"It was trained on": notes["model"], "Put its trigger in the caption": notes["trigger"]}),
        "## Playback settings",
        *advice.playback,
        "## In each player",
        bullets(lines),
        *worded(list(remarks), in_terminal),
    ]
    save_readme(folder, paragraphs)


def _card_header(notes: Notes, card: Card | None) -> str:
    """The hub's model card header. Each value is JSON, which is YAML too and keeps a user's text as text."""
    recipe = {name: notes[name] for name in ("kind", "rank", "step", "blend") if name in notes}
    if card:
        recipe |= {"alpha": card.settings.effective_alpha, **card.settings.model_dump(mode="json", include={*_RECIPE})}
    fields = {
        "base_model": _hub_name(str(notes["model"])),
        "pipeline_tag": "text-to-audio",
        "tags": ["lora", "woodshed"],
        "instance_prompt": notes["trigger"],
        "trained_on": notes["model"],
        "recipe": recipe,
        "verdict": card and card.verdict,
    }
    rows = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items() if value]
    # YAML reads 1e-05 as text, since its numbers need a point.
    return re.sub(r'(?<="lr": \d)e', ".0e", "\n".join(["---", *rows, "---"]))


def note_verdict(folder: Path, verdict: str) -> None:
    """A run writes its adapters before it is judged, so their cards get the verdict afterwards."""
    file = folder / "README.md"
    header, end, rest = file.read_text(encoding="utf-8", errors="replace").partition("\n---\n")
    if end and header.startswith("---\n"):
        rows = [row for row in header.split("\n") if not row.startswith("verdict: ")]
        write_text(file, "\n".join([*rows, f"verdict: {json.dumps(verdict)}"]) + end + rest)


def _hub_name(model: str) -> str | None:
    """The hub refuses a card whose base is not one of its ids, and a local folder's name may be an official one."""
    for kind in FAMILIES.values():
        short = short_name(model, kind)
        if short:
            return kind.short_names[short] or None
    return model if HUB_ID.fullmatch(model) else None


def _quoted(texts: Mapping[str, str | None]) -> list[str]:
    """A paragraph for each text that there is, indented so that nothing a user wrote is read as Markdown."""
    shown = {label: printable_page(text) for label, text in texts.items() if text}
    return [f"{label}:\n\n{textwrap.indent(text, '    ', lambda line: True)}" for label, text in shown.items()]


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def save_readme(folder: Path, paragraphs: Iterable[str]) -> None:
    text = printable_page("\n\n".join(paragraphs))
    (folder / "README.md").write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
