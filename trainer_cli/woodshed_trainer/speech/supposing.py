"""What `plan` and `inspect`, which do not listen, suppose that a run will hear."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.items import Item, Timing
from woodshed_schemas.settings import SongSettings
from woodshed_schemas.userfiles.lyrics.rows import Line, sung_rows

from ..runtime.watch import Watch
from . import choosing, locating, recalling
from .timing import lack_of_model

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


def _recall(songs: Sequence[Item], items: Sequence[Item], settings: SongSettings, watch: Watch) -> list[Item]:
    """Use what is cached of these songs. Returns the others."""
    if not songs:
        return []
    timer = recalling.timer_of(settings, watch)
    cached = {song.name: timer.known(song) for song in songs}
    _adopt({name: timing for name, timing in cached.items() if timing}, items, settings, watch)
    return [song for song in songs if not cached[song.name]]


def _adopt(timings: dict[str, Timing], items: Sequence[Item], settings: SongSettings, watch: Watch) -> None:
    timings = recalling.with_stems(timings, items)
    recalling.relabel(items, timings)
    recalling.tell(timings, watch)


def _can_hear(songs: Sequence[Item], settings: SongSettings, watch: Watch, *, online: bool) -> bool:
    """Unless `online`, a model that only the hub could tell of is taken to be there."""
    model = locating.chosen(settings.speech_model)
    if not online and locating.may_ask_hub(model):
        return True
    try:
        locating.preview(model, watch)
    except WoodshedError as error:
        watch.warn(lack_of_model(songs, error))
        return False
    return True


def suppose(items: Sequence[Item], settings: SongSettings, watch: Watch, *, online: bool = True) -> Supposed:
    """Relabel the items as a run might. A song that is still to be heard counts as sung, which is the costlier case."""
    mismatched = recalling.with_stems(recalling.known_mismatches(items, settings, watch), items)
    untimed = [item for item in recalling.untimed(items, settings) if item.name not in mismatched]
    _adopt(mismatched, items, settings, watch)
    unheard = _recall(recalling.unlabelled(items, settings), items, settings, watch)
    if unheard and not _can_hear(unheard, settings, watch, online=online):
        unheard = []
    made_up = {song.name: _made_up_transcript(song) for song in unheard}
    recalling.relabel(items, recalling.with_stems(made_up, items))
    for item in untimed:
        item.lines = _spread(sung_rows(item.lyrics or ""), item)
    return Supposed(unheard, untimed)


def still_to_time(
    supposed: Supposed,
    items: Sequence[Item],
    needs_lines: Callable[[Item], bool],
    settings: SongSettings,
    watch: Watch,
    *,
    online: bool = True,
) -> list[Item]:
    """The songs whose lyrics a run would time. Those that won't be timed lose their supposed lines."""
    cut = [item for item in supposed.untimed if needs_lines(item) and item.stem != "other"]
    for item in supposed.untimed:
        if item not in cut:
            item.lines = None
    untimed = _recall(choosing.heard_for(cut, items), items, settings, watch)
    if untimed and not _can_hear(untimed, settings, watch, online=online):
        for item in untimed:
            item.lines = None
        untimed = []
    return untimed
