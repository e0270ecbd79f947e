"""The warnings about lyrics that `plan` gives, as far as they are known with no model and no network."""

from collections.abc import Sequence

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings, SongSettings

from ..data.lyrics.review import warn_of_lyrics
from ..runtime.watch import Watch
from ..speech.supposing import still_to_time, suppose

_FRAME_SECONDS = 0.04  # a song loses nothing if it overruns its window by less than one of ACE-Step's frames


def lyric_warnings(scanned: Sequence[Item], settings: SongSettings) -> list[str]:
    items = [item.model_copy(deep=True) for item in scanned]  # since what is supposed of them is not to be shown
    watch = Watch()
    supposed = suppose(items, settings, watch, online=False)
    if isinstance(settings, AceStepSettings):
        longest = settings.window_seconds(sung=True) + _FRAME_SECONDS
        cut = [item for item in items if item.sung and (item.seconds or 0) >= longest]
        with_lyrics = set() if settings.empty_lyrics else {item.name for item in cut}
        still_to_time(supposed, items, lambda item: item.name in with_lyrics, settings, watch, online=False)
        warn_of_lyrics(items, cut, settings, watch)
    return watch.warnings
