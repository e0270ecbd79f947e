"""Giving a run's sung songs the times of their lines, where its windows need them and the labels have none."""

from collections.abc import Mapping, Sequence
from typing import Any

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.items import Item, Line, Timing
from woodshed_schemas.lyrics.rows import sung_rows
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.text.units import counted

from ..families.base import Family
from ..runtime.ranks import Ranks
from ..speech import costs, locating
from ..speech.timing import Timer, can_time, doubts, lack_of_model

_CHECK = "`woodshed label` writes them to files that you can correct"


def _untimed(items: Sequence[Item], settings: Settings) -> list[Item]:
    if not (isinstance(settings, SongSettings) and settings.estimate and settings.time_lyrics):
        return []
    return [item for item in items if item.sung and not item.lines and can_time(item) and sung_rows(item.lyrics or "")]


def _timer(family: Family[Any]) -> Timer:
    return Timer(family.settings.speech_model, family.settings.cache, family.watch)


def _listen(items: Sequence[Item], family: Family[Any]) -> dict[str, Timing]:
    timings = {}
    timer = _timer(family)
    if unknown := [item for item in items if not timer.known(item)]:
        family.watch.note(f"Timing the lyrics of {counted(len(unknown), 'song')} with {timer.model}.")
    try:
        for item, timing in timer.time(items, family.hardware):
            timings[item.name] = timing
    except SettingsError as error:
        family.watch.warn(lack_of_model([item for item in items if item.name not in timings], error))
    return {item.name: timings.get(item.name, Timing(outcome="untimed")) for item in items}


def _apply(timings: Mapping[str, Timing], items: Sequence[Item], family: Family[Any]) -> None:
    for doubt in doubts(timings, _CHECK):
        family.watch.warn(doubt)
    for item in items:
        if timing := timings.get(item.name):
            item.lines = timing.lines
            item.language = item.language or timing.language


def add(items: Sequence[Item], family: Family[Any], ranks: Ranks, kept: Mapping[str, Timing]) -> dict[str, Timing]:
    """Set the items' lines, and return what a resume must be given as `kept` to have the same.

    A song that could not be timed is kept as such, or a model that turned up later would change a run under way.
    """
    timings = dict(kept)
    wanted = [item for item in _untimed(items, family.settings) if item.name not in kept and family.needs_lines(item)]
    if wanted:
        found = ranks.independently(family.watch, lambda: _listen(wanted, family) if ranks.leads else {})
        timings |= ranks.gather(found)[0]
    _apply(timings, items, family)
    return timings


def suppose(items: Sequence[Item], settings: Settings) -> list[Item]:
    """For `plan`, which does not listen: spread the untimed lyrics evenly. Returns the items that were so changed."""
    untimed = _untimed(items, settings)
    for item in untimed:
        rows = sung_rows(item.lyrics or "")
        each = (item.seconds or 0) / len(rows)
        item.lines = [Line(start=each * n, end=each * (n + 1), text=row) for n, row in enumerate(rows)]
    return untimed


def foresee(supposed: Sequence[Item], family: Family[Any]) -> costs.Cost:
    """What `add` will cost, once the windows are chosen. Songs that it won't time lose their supposed lines."""
    for item in supposed:
        if not family.needs_lines(item):
            item.lines = None
    wanted = [item for item in supposed if item.lines]
    if not wanted:
        return costs.Cost()
    timer = _timer(family)
    known = {item.name: timing for item in wanted if (timing := timer.known(item))}
    _apply(known, wanted, family)
    unknown = [item for item in wanted if item.name not in known]
    if not unknown:
        return costs.Cost()
    try:
        config, download = locating.preview(timer.model, family.watch)
    except WoodshedError as error:
        family.watch.warn(lack_of_model(unknown, error))
        for item in unknown:
            item.lines = None
        return costs.Cost()
    family.watch.note(f"The lyrics of {counted(len(unknown), 'song')} will first be timed with {timer.model}.")
    return costs.measure(config, download, unknown, family.hardware)
