"""A folder's scan, with the edits made since laid over it, so that showing an edit takes no new scan."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from pydantic import BaseModel

from woodshed_schemas.protocol.items import Inspection, Item, marks_instrumental
from woodshed_schemas.userfiles.labels.sheet import NONE
from woodshed_schemas.userfiles.labels.values import parse_label
from woodshed_schemas.userfiles.lyrics.lrc import is_lrc, read_cues, without_stamps
from woodshed_schemas.userfiles.lyrics.rows import Line, is_sung

from ...jobs.edits import Edit

Edits = Mapping[str, Mapping[str, Edit]]  # by song and label


class Scan(BaseModel):
    files: str  # the fingerprint of the folder's own files
    labels: str  # and that of its LABELS folder
    shown: int  # the latest change that its items show
    found: Inspection  # whose items include those that are left out, so that they can be put back
    unedited: dict[str, Item] = {}  # the edited and left-out songs, as their own files have them
    is_behind: bool = False  # whether its warnings are older than an edit

    @cached_property
    def by_name(self) -> dict[str, Item]:
        return {item.name: item for item in self.found.items}

    def lay_over(self, edits: Edits, source: str) -> None:
        for name in edits.keys() & self.by_name.keys():
            item = self.by_name[name]
            if name not in self.unedited:
                self.unedited[name] = item.model_copy(update={"sources": dict(item.sources)})
            for label, edit in edits[name].items():
                if edit.text:
                    with suppress(ValueError):  # it was typed into the sheet, and the next scan says what is wrong
                        _set(item, label, edit.text, source)
                else:
                    _restore(item, self.unedited[name], label)


def _set(item: Item, label: str, text: str, source: str) -> None:
    if label == "lyrics":
        cues = read_cues(text, lambda problem: None) if is_lrc(text) else []
        last = item.seconds or math.inf
        lines = [Line(start=cue.start, end=min(cue.end, last), text=cue.text) for cue in cues if is_sung(cue.text)]
        item.lyrics = without_stamps(text)
        item.lines = lines or None
        item.instrumental = marks_instrumental(text)
    else:
        setattr(item, label, None if text == NONE else parse_label(label, text))
    item.sources[label] = source


def _restore(item: Item, unedited: Item, label: str) -> None:
    for name in ("lyrics", "lines", "instrumental") if label == "lyrics" else (label,):
        setattr(item, name, getattr(unedited, name))
        item.sources.pop(name, None)
        if name in unedited.sources:
            item.sources[name] = unedited.sources[name]


def left_out(found: Inspection) -> list[str]:
    """By a `use` label or by their looks."""
    return [skipped.name for skipped in found.skipped if skipped.left_out_by in ("use", "looks")]


def with_left_out(found: Inspection, unedited: Mapping[str, Item]) -> Inspection:
    """A song that is left out is not read, so it gets the labels that it has in `unedited`."""
    items = list(found.items)
    unusable = []
    for skipped in found.skipped:
        if skipped.left_out_by in ("use", "looks"):
            item = unedited.get(skipped.name) or Item(path=skipped.path, name=skipped.name, digest="", group="")
            problems = [f"Left out, since {skipped.reason}."] if skipped.left_out_by == "looks" else []
            items.append(item.model_copy(update={"use": "no", "problems": problems}, deep=True))
        else:
            unusable.append(skipped)
    return found.model_copy(update={"items": sorted(items, key=lambda item: item.name), "skipped": unusable})
