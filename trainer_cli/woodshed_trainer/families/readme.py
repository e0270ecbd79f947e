"""The README beside an adapter, which says what to set in each player."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from woodshed_schemas.display.printing import printable_page
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.messages import worded
from woodshed_schemas.settings.players import Player

Notes = Mapping[str, Any]  # what an adapter's file says about itself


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

    def for_player(self, player: Player, first: str = "") -> str:
        return f"For {player.title}, {first}{player.loading} {self.in_player.get(player.name, '')}".strip()


def write_readme(
    folder: Path, advice: Advice, players: Sequence[Player], direct: Sequence[str], remarks: Sequence[str] = ()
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


def _quoted(texts: Mapping[str, str | None]) -> list[str]:
    """A paragraph for each text that there is, indented so that nothing a user wrote is read as Markdown."""
    shown = {label: printable_page(text) for label, text in texts.items() if text}
    return [f"{label}:\n\n{textwrap.indent(text, '    ', lambda line: True)}" for label, text in shown.items()]


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def save_readme(folder: Path, paragraphs: Iterable[str]) -> None:
    text = printable_page("\n\n".join(paragraphs))
    (folder / "README.md").write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
