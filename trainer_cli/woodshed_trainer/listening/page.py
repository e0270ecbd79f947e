"""The page of a comparison. Like the report, it needs no script and no network."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from woodshed_schemas.display.printing import printable_page
from woodshed_schemas.protocol.requests import ComparedClip, Comparison
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.kept_steps import advised_step

from ..report.page import template
from ..report.players import data_urls
from ..report.privacy import Privacy

PAGE = "index.html"
_BUDGET = 48 << 20  # characters of embedded media, which is about half an hour of sound


@dataclass(frozen=True)
class Row:
    prompt: str
    seed: int
    boxes: list[list[ComparedClip]]
    embedded: bool


def _boxes(clips: list[ComparedClip]) -> list[list[ComparedClip]]:
    """The strengths of each step or adapter."""
    return [list(box) for _, box in itertools.groupby(clips, lambda clip: (clip.name, clip.step))]


def write_page(folder: Path, run: RunFolder, comparison: Comparison) -> None:
    """`folder` holds the clips' files."""
    rows = []
    links = {clip.path: quote(Path(clip.path).name) for clip in comparison.clips if clip.path}
    sources = dict(links)
    room = _BUDGET
    for _, group in itertools.groupby(comparison.clips, lambda clip: clip.row):
        clips = list(group)
        paths = {Path(clip.path).name: clip.path for clip in clips if clip.path}
        packed = data_urls(folder, list(paths), room)
        room -= sum(map(len, packed.values()))
        sources |= {paths[name]: url for name, url in packed.items()}
        rows.append(Row(clips[0].prompt, clips[0].seed, _boxes(clips), bool(packed)))
    adapters = {clip.adapter for clip in comparison.clips if clip.adapter}
    page = template("compare.html").render(
        name="Adapters" if adapters else run.path.name,
        several=bool(adapters),
        private=Privacy(run, adapters),
        rows=rows,
        links=links,
        sources=sources,
        loudness=comparison.loudness,
        advised=None if adapters else advised_step(run),
    )
    (folder / PAGE).write_text(printable_page(page), encoding="utf-8", errors="backslashreplace")
