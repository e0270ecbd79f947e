"""What a run learns of its songs by listening: the words of those that have none, and the times that windows need."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item, Timing

from ..families.base import Family
from ..runtime.ranks import Ranks
from ..speech import choosing
from ..speech.recalling import (
    Timings,
    known_mismatches,
    listens,
    relabel,
    tell,
    timer_of,
    unlabelled,
    untimed,
    with_stems,
)
from ..speech.timing import lack_of_model


def _listen(items: Sequence[Item], family: Family[Any]) -> Timings:
    """A song that could not be heard is kept as such, or a model that turned up later would change a run under way."""
    if not items:
        return {}
    timings = {}
    timer = timer_of(family.settings, family.watch)
    unknown = [item for item in items if not timer.known(item)]
    if unknown:
        family.watch.note(f"Listening to {counted(len(unknown), 'song')} with {timer.model}.")
    try:
        for item, timing in timer.time(items, family.hardware):
            timings[item.name] = timing
    except SettingsError as error:
        family.watch.warn(lack_of_model([item for item in items if item.name not in timings], error))
    return {item.name: timings.get(item.name, Timing(outcome="untimed")) for item in items}


def _on_first_rank(work: Callable[[], Timings], family: Family[Any], ranks: Ranks) -> Timings:
    return ranks.gather(ranks.independently(family.watch, lambda: work() if ranks.leads else {}))[0]


def add_words(
    items: Sequence[Item], family: Family[Any], ranks: Ranks, kept: Mapping[str, Timing], settled: Container[str] = ()
) -> Timings:
    """Give each song the words that it is taught. It comes before the windows are chosen, since sung ones are longer.

    Returns what a resume must be given as `kept`. The `settled` songs have trained already, and keep what they had.
    """

    def hear() -> Timings:
        songs = [song for song in unlabelled(items, family.settings) if song.name not in settled]
        return known_mismatches(items, family.settings, family.watch) | _listen(songs, family)

    timings = dict(kept)
    if listens(family.settings) and any(item.name not in settled for item in items):
        heard = _on_first_rank(hear, family, ranks)
        timings |= {name: timing for name, timing in heard.items() if name not in settled}
        timings |= {name: timing for name, timing in with_stems(timings, items).items() if name not in settled}
    relabel(items, timings)
    tell(timings, family.watch)
    return timings


def add_times(items: Sequence[Item], family: Family[Any], ranks: Ranks, kept: Mapping[str, Timing]) -> Timings:
    """Time the lyrics of the songs that are cut, once the windows are chosen. `kept` is what `add_words` returned."""
    fresh = [item for item in items if item.name not in kept]
    cut = list(filter(family.needs_lines, untimed(fresh, family.settings)))
    wanted = choosing.heard_for(cut, fresh)
    if not wanted:
        return dict(kept)
    timings = with_stems(_on_first_rank(lambda: _listen(wanted, family), family, ranks), fresh)
    relabel(items, timings)
    tell(timings, family.watch)
    return dict(kept) | timings
