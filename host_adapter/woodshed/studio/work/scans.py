"""A folder's scan, with the edits made since laid over it, so that showing an edit takes no new scan."""

import math
from collections.abc import Callable, Mapping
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

VIEWS: dict[str, Callable[[Item], object]] = {
    "all": lambda item: True,
    "with a problem": lambda item: item.problems,
    "with no caption": lambda item: item.kind == "audio" and item.use != "no" and not item.caption,
    "sung": lambda item: item.sung,
    "left out": lambda item: item.use == "no",
}


class Tally:
    """What Songs says of the whole folder. An edit adjusts it, so that showing one takes no look at every song."""

    def __init__(self) -> None:
        self.views = dict.fromkeys(VIEWS, 0)
        self.used = 0
        self.seconds = 0.0
        self.untimed = 0

    def add(self, item: Item, times: int = 1) -> None:
        for name, shows in VIEWS.items():
            if shows(item):
                self.views[name] += times
        if item.use != "no":
            self.used += times
            self.seconds = round(self.seconds + times * (item.seconds or 0), 3) if self.used else 0
            if item.sung and not item.lines:
                self.untimed += times


class Scan(BaseModel):
    files: str  # the fingerprint of the folder's own files
    labels: str  # and that of its LABELS folder
    shown: int  # the latest change that its items show
    found: Inspection  # whose items include those that are left out, so that they can be put back
    unedited: dict[str, Item] = {}  # the edited and left-out songs, as their own files have them
    is_behind: bool = False  # whether its warnings are older than an edit
    _tally: Tally

    @cached_property
    def by_name(self) -> dict[str, Item]:
        return {item.name: item for item in self.found.items}

    @property
    def tally(self) -> Tally:
        return self._tally

    def model_post_init(self, context: object) -> None:
        self._tally = Tally()
        for item in self.found.items:
            self._tally.add(item)

    def lay_over(self, edits: Edits, source: str) -> None:
        for name in edits.keys() & self.by_name.keys():
            item = self.by_name[name]
            if name not in self.unedited:
                self.unedited[name] = item.model_copy(update={"sources": dict(item.sources)})
            self.tally.add(item, -1)
            for label, edit in edits[name].items():
                if edit.text:
                    with suppress(ValueError):  # it was typed into the sheet, and the next scan says what is wrong
                        _set(item, label, edit.text, source)
                else:
                    _restore(item, self.unedited[name], label)
            self.tally.add(item)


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
