"""Which songs a run would hear, and what was heard of them before. None of it needs torch, so `inspect` can ask."""

from collections.abc import Mapping, Sequence

from woodshed_schemas.messages import listed
from woodshed_schemas.protocol.items import Item, Timing
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.userfiles.lyrics.rows import sung_rows

from ..runtime.watch import Watch
from . import choosing
from .timing import Timer, can_time, doubts

Timings = dict[str, Timing]

_SHORTEST_SECONDS = 20  # of an unlabelled song that is heard; a shorter file is more often a loop
_CHECK = "`woodshed label` writes them to files that you can correct"


def listens(settings: Settings) -> bool:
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
    if not listens(settings) or getattr(settings, "empty_lyrics", False):
        return []
    return list(filter(_is_unlabelled, choosing.heard_for(list(filter(_is_unlabelled, items)), items)))


def untimed(items: Sequence[Item], settings: Settings) -> list[Item]:
    return list(filter(_is_untimed, items)) if listens(settings) else []


def timer_of(settings: SongSettings, watch: Watch) -> Timer:
    return Timer(settings.speech_model, settings.cache, watch)


def known_mismatches(items: Sequence[Item], settings: SongSettings, watch: Watch) -> Timings:
    """A song that trains whole is not heard. But `label` or an earlier run may have found that its lyrics are wrong."""
    songs = choosing.heard_for(untimed(items, settings), items)
    if not songs:
        return {}
    timer = timer_of(settings, watch)
    known = {song.name: timer.known(song) or timer.last_heard(song) for song in songs}
    return {name: timing for name, timing in known.items() if timing and timing.outcome == "mismatched"}


def with_stems(timings: Mapping[str, Timing], items: Sequence[Item]) -> Timings:
    return choosing.for_stems(timings, items) | dict(timings)


def relabel(items: Sequence[Item], timings: Mapping[str, Timing]) -> None:
    for item in items:
        if item.name in timings:
            item.adopt(timings[item.name])


def tell(timings: Mapping[str, Timing], watch: Watch) -> None:
    for doubt in doubts(timings, _CHECK):
        watch.warn(doubt)
    replaced = [name for name, timing in timings.items() if timing.outcome == "mismatched" and timing.lyrics]
    if replaced:
        watch.warn(f"A machine's transcript is taught in place of the lyrics of {listed(replaced)}.")
    wordless = [name for name, timing in timings.items() if timing.outcome == "instrumental"]
    if wordless:
        watch.note(f"No words were heard in {listed(wordless)}, so each trains as an instrumental.")
