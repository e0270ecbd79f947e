"""Which songs a run hears, and what it is then taught. None of it needs torch, so `inspect` can ask too."""

from collections.abc import Callable, Container, Mapping, Sequence

from woodshed_schemas.messages import action, listed
from woodshed_schemas.protocol.items import Item, Timing
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.userfiles.lyrics.rows import sung_rows

from ..runtime.watch import Watch
from . import choosing
from .timing import Timer, can_time, doubts

Timings = dict[str, Timing]
Listen = Callable[[Sequence[Item]], Timings]

_SHORTEST_SECONDS = 20  # of an unlabelled song that is heard; a shorter file is more often a loop
_CHECK = action("label") + " writes them to files that you can correct"


def listens(settings: Settings) -> bool:
    """A family that takes a song's text for its caption is taught no lyrics."""
    if not isinstance(settings, SongSettings):
        return False
    return settings.plain_text == "lyrics" and settings.estimate and settings.time_lyrics


def _is_unlabelled(item: Item) -> bool:
    return not (item.sung or item.instrumental) and (item.seconds or 0) >= _SHORTEST_SECONDS and can_time(item)


def _is_untimed(item: Item) -> bool:
    return item.sung and not item.lines and can_time(item) and bool(sung_rows(item.lyrics or ""))


def _unlabelled(items: Sequence[Item], settings: Settings) -> list[Item]:
    """The songs that are heard to learn whether they are sung."""
    if not listens(settings) or getattr(settings, "empty_lyrics", False):
        return []
    return list(filter(_is_unlabelled, choosing.heard_for(list(filter(_is_unlabelled, items)), items)))


def _untimed(items: Sequence[Item], settings: Settings) -> list[Item]:
    return list(filter(_is_untimed, items)) if listens(settings) else []


def _known_mismatches(items: Sequence[Item], settings: SongSettings, watch: Watch) -> Timings:
    """A song that trains whole is not heard. But `label` or an earlier run may have found that its lyrics are wrong."""
    songs = choosing.heard_for(_untimed(items, settings), items)
    if not songs:
        return {}
    timer = Timer(settings.speech_model, settings.cache, watch)
    known = {song.name: timer.known(song) or timer.last_heard(song) for song in songs}
    return {name: timing for name, timing in known.items() if timing and timing.outcome == "mismatched"}


def _with_stems(timings: Mapping[str, Timing], items: Sequence[Item]) -> Timings:
    return choosing.for_stems(timings, items) | dict(timings)


def words(
    items: Sequence[Item], settings: Settings, listen: Listen, watch: Watch, heard_before: Container[str] = ()
) -> Timings:
    """What the songs sing. It comes before the windows are chosen, since sung ones are longer.

    The songs that were `heard_before` have trained already, and keep what they had.
    """
    if not (isinstance(settings, SongSettings) and listens(settings)):
        return {}
    songs = [song for song in _unlabelled(items, settings) if song.name not in heard_before]
    heard = _known_mismatches(items, settings, watch) | (listen(songs) if songs else {})
    return {name: timing for name, timing in _with_stems(heard, items).items() if name not in heard_before}


def times(
    items: Sequence[Item],
    settings: Settings,
    needs_lines: Callable[[Item], bool],
    listen: Listen,
    known: Container[str],
) -> Timings:
    """When the songs that are cut sing their lines, other than the songs that are `known` already."""
    fresh = [item for item in items if item.name not in known]
    wanted = choosing.heard_for(list(filter(needs_lines, _untimed(fresh, settings))), fresh)
    return _with_stems(listen(wanted), fresh) if wanted else {}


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
