"""What `plan`, which does not listen, supposes that a run will hear, and what the listening will cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.items import Item, Line, Timing
from woodshed_schemas.lyrics.rows import sung_rows
from woodshed_schemas.text.units import counted

from ..families.base import Family
from ..speech import choosing, costs, locating
from ..speech.timing import lack_of_model
from . import lyric_times

_USUAL_LINE = "a line of about the usual length"
_USUAL_LINE_SECONDS = 5


class Supposed(NamedTuple):
    unlabelled: list[Item]  # still to be heard, and taken to be sung
    untimed: list[Item]  # with their lines spread evenly


def _spread(rows: Sequence[str], item: Item) -> list[Line]:
    each = (item.seconds or 0) / len(rows)
    return [Line(start=each * n, end=each * (n + 1), text=row) for n, row in enumerate(rows)]


def _made_up_transcript(item: Item) -> Timing:
    """Its lines differ, as the windows of a real song do, each of which is encoded."""
    rows = [f"{_USUAL_LINE} {number}" for number in range(int((item.seconds or 0) / _USUAL_LINE_SECONDS))]
    return Timing(outcome="transcribed", lyrics="\n".join(rows), lines=_spread(rows, item))


def _recall(songs: Sequence[Item], items: Sequence[Item], family: Family[Any]) -> list[Item]:
    """Use what is cached of these songs. Returns the others."""
    if not songs:
        return []
    timer = lyric_times.timer_of(family)
    cached = {song.name: timer.known(song) for song in songs}
    _adopt({name: timing for name, timing in cached.items() if timing}, items, family)
    return [song for song in songs if not cached[song.name]]


def _adopt(timings: dict[str, Timing], items: Sequence[Item], family: Family[Any]) -> None:
    timings = lyric_times.with_stems(timings, items)
    lyric_times.relabel(items, timings)
    lyric_times.tell(timings, family)


def _can_hear(songs: Sequence[Item], family: Family[Any]) -> bool:
    try:
        locating.preview(locating.chosen(family.settings.speech_model), family.watch)
    except WoodshedError as error:
        family.watch.warn(lack_of_model(songs, error))
        return False
    return True


def suppose(items: Sequence[Item], family: Family[Any]) -> Supposed:
    """Relabel the items as a run might. A song that is still to be heard counts as sung, which is the costlier case."""
    mismatched = lyric_times.with_stems(lyric_times.known_mismatches(items, family), items)
    untimed = [item for item in lyric_times.untimed(items, family.settings) if item.name not in mismatched]
    _adopt(mismatched, items, family)
    unheard = _recall(lyric_times.unlabelled(items, family.settings), items, family)
    if unheard and not _can_hear(unheard, family):
        unheard = []
    made_up = {song.name: _made_up_transcript(song) for song in unheard}
    lyric_times.relabel(items, lyric_times.with_stems(made_up, items))
    for item in untimed:
        item.lines = _spread(sung_rows(item.lyrics or ""), item)
    return Supposed(unheard, untimed)


def foresee(supposed: Supposed, items: Sequence[Item], family: Family[Any]) -> costs.Cost:
    """What listening will cost, once the windows are chosen. Songs that won't be timed lose their supposed lines."""
    cut = [item for item in supposed.untimed if family.needs_lines(item) and item.stem != "other"]
    for item in supposed.untimed:
        if item not in cut:
            item.lines = None
    untimed = _recall(choosing.heard_for(cut, items), items, family)
    if untimed and not _can_hear(untimed, family):
        for item in untimed:
            item.lines = None
        untimed = []
    if not (supposed.unlabelled or untimed):
        return costs.Cost()
    model = locating.chosen(family.settings.speech_model)
    if supposed.unlabelled:
        family.watch.note(
            f"{model} will first listen to {counted(len(supposed.unlabelled), 'song')} with no lyrics. "
            "This plan counts each as sung; an instrumental takes less."
        )
    if untimed:
        family.watch.note(f"The lyrics of {counted(len(untimed), 'song')} will first be timed with {model}.")
    config, download = locating.preview(model, family.watch)
    return costs.measure(config, download, supposed.unlabelled + untimed, family.hardware)
