"""The warnings about lyrics that `plan` gives, as far as they are known with no model and no network."""

from collections.abc import Sequence

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings, SongSettings

from ..data.lyrics.review import warn_of_lyrics
from ..runtime.watch import Watch
from ..speech import teaching
from ..speech.listeners import Guesser

_FRAME_SECONDS = 0.04  # a song loses nothing if it overruns its window by less than one of ACE-Step's frames


def lyric_warnings(scanned: Sequence[Item], settings: SongSettings) -> list[str]:
    items = [item.model_copy(deep=True) for item in scanned]  # since what is supposed of them is not to be shown
    watch = Watch()
    guess = Guesser(settings, watch, online=False)
    timings = teaching.words(items, settings, guess, watch)
    teaching.relabel(items, timings)
    if isinstance(settings, AceStepSettings):
        longest = settings.window_seconds(sung=True) + _FRAME_SECONDS
        cut = [item for item in items if item.sung and (item.seconds or 0) >= longest]
        with_lyrics = set() if settings.empty_lyrics else {item.name for item in cut}
        timings |= teaching.times(items, settings, lambda item: item.name in with_lyrics, guess, timings)
        teaching.relabel(items, timings)
        warn_of_lyrics(items, cut, settings, watch)
    teaching.tell(timings, watch)
    return watch.warnings
