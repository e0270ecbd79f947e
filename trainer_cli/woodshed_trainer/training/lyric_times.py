"""What a run learns of its songs by listening: the words of those that have none, and the times that windows need."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.items import Item, Timing
from woodshed_schemas.lyrics.rows import sung_rows
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.text.printing import listed
from woodshed_schemas.text.units import counted

from ..families.base import Family
from ..runtime.ranks import Ranks
from ..speech import choosing
from ..speech.timing import Timer, can_time, doubts, lack_of_model

Timings = dict[str, Timing]

_SHORTEST_SECONDS = 20  # of an unlabelled song that is heard; a shorter file is more often a loop
_CHECK = "`woodshed label` writes them to files that you can correct"


def _listens(settings: Settings) -> bool:
    """A family that takes a song's text for its caption is taught no lyrics."""
    if not isinstance(settings, SongSettings):
        return False
    return settings.plain_text == "lyrics" and settings.estimate and settings.time_lyrics


def _is_unlabelled(item: Item) -> bool:
    return not (item.sung or item.instrumental) and (item.seconds or 0) >= _SHORTEST_SECONDS and can_time(item)


def _is_untimed(item: Item) -> bool:
    return item.sung and not item.lines and can_time(item) and bool(sung_rows(item.lyrics or ""))


def unlabelled(items: Sequence[Item], settings: Settings) -> list[Item]:
    """The songs that are heard to learn whether they are sung."""
    if not _listens(settings) or getattr(settings, "empty_lyrics", False):
        return []
    return list(filter(_is_unlabelled, choosing.heard_for(list(filter(_is_unlabelled, items)), items)))


def untimed(items: Sequence[Item], settings: Settings) -> list[Item]:
    return list(filter(_is_untimed, items)) if _listens(settings) else []


def timer_of(family: Family[Any]) -> Timer:
    return Timer(family.settings.speech_model, family.settings.cache, family.watch)


def known_mismatches(items: Sequence[Item], family: Family[Any]) -> Timings:
    """A song that trains whole is not heard. But `label` or an earlier run may have found that its lyrics are wrong."""
    songs = choosing.heard_for(untimed(items, family.settings), items)
    if not songs:
        return {}
    timer = timer_of(family)
    known = {song.name: timer.known(song) or timer.last_heard(song) for song in songs}
    return {name: timing for name, timing in known.items() if timing and timing.outcome == "mismatched"}


def _listen(items: Sequence[Item], family: Family[Any]) -> Timings:
    """A song that could not be heard is kept as such, or a model that turned up later would change a run under way."""
    if not items:
        return {}
    timings = {}
    timer = timer_of(family)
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


def with_stems(timings: Mapping[str, Timing], items: Sequence[Item]) -> Timings:
    return choosing.for_stems(timings, items) | dict(timings)


def relabel(items: Sequence[Item], timings: Mapping[str, Timing]) -> None:
    for item in items:
        if item.name in timings:
            item.adopt(timings[item.name])


def tell(timings: Mapping[str, Timing], family: Family[Any]) -> None:
    for doubt in doubts(timings, _CHECK):
        family.watch.warn(doubt)
    replaced = [name for name, timing in timings.items() if timing.outcome == "mismatched" and timing.lyrics]
    if replaced:
        family.watch.warn(f"A machine's transcript is taught in place of the lyrics of {listed(replaced)}.")
    wordless = [name for name, timing in timings.items() if timing.outcome == "instrumental"]
    if wordless:
        family.watch.note(f"No words were heard in {listed(wordless)}, so each trains as an instrumental.")


def add_words(
    items: Sequence[Item], family: Family[Any], ranks: Ranks, kept: Mapping[str, Timing], settled: Container[str] = ()
) -> Timings:
    """Give each song the words that it is taught. It comes before the windows are chosen, since sung ones are longer.

    Returns what a resume must be given as `kept`. The `settled` songs have trained already, and keep what they had.
    """

    def hear() -> Timings:
        songs = [song for song in unlabelled(items, family.settings) if song.name not in settled]
        return known_mismatches(items, family) | _listen(songs, family)

    timings = dict(kept)
    if _listens(family.settings) and any(item.name not in settled for item in items):
        heard = _on_first_rank(hear, family, ranks)
        timings |= {name: timing for name, timing in heard.items() if name not in settled}
        timings |= {name: timing for name, timing in with_stems(timings, items).items() if name not in settled}
    relabel(items, timings)
    tell(timings, family)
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
    tell(timings, family)
    return dict(kept) | timings
