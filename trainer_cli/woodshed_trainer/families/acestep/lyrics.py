"""Which songs train whole with their lyrics, and telling the user of those that don't."""

import math
from collections.abc import Sequence

from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings
from woodshed_schemas.settings.acestep import LONGEST_SECONDS

from ...data.lyrics.review import untimed_names, warn_of_lyrics
from ...runtime.watch import Watch
from .choices import window
from .layout import Layout


def options(items: Sequence[Item], settings: AceStepSettings) -> list[dict[str, float]]:
    """Windows for every song, then each length at which one more sung song is whole."""
    lengths = {min(math.ceil(item.seconds or 0), LONGEST_SECONDS) for item in items if item.sung}
    longer = sorted(length for length in lengths if length > settings.window_seconds(sung=False))
    if settings.clip_seconds is not None or settings.sung_clip_seconds is not None or not longer:
        return [{}]
    return [{"sung_clip_seconds": seconds} for seconds in (0, *longer)]


def review(items: Sequence[Item], layout: Layout, settings: AceStepSettings, watch: Watch) -> str:
    """Warn of lyrics that may not match the sound, and say how the sung songs train."""
    sung = [item for item in items if item.sung]
    seconds = settings.window_seconds(sung=True)
    cut = [item for item in sung if not window(item, layout, settings).whole]
    warn_of_lyrics(items, cut, settings, watch)
    if not sung:
        return ""
    rest = f", and the rest in windows of {seconds:g} s" if cut else ""
    if cut and not untimed_names(cut) and not settings.empty_lyrics:
        rest += ", each with the lines that are sung in it"
    return f"{len(sung) - len(cut)} of {counted(len(sung), 'sung song')} will train whole, with lyrics{rest}."
