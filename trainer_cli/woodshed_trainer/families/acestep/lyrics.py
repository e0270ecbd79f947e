"""Which songs train whole with their lyrics, and telling the user of those that don't."""

import math
from collections.abc import Sequence

from woodshed_schemas.items import Item
from woodshed_schemas.lyrics.rows import sung_rows
from woodshed_schemas.settings import AceStepSettings
from woodshed_schemas.settings.acestep import LONGEST_SECONDS
from woodshed_schemas.text.units import counted

from ...data.songs.findings import listed
from ...runtime.watch import Watch
from .choices import window
from .conditioning import some_of
from .layout import Layout
from .text import INSTRUMENTAL, is_unlabelled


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
    untimed = [item.name for item in cut if not item.lines and sung_rows(item.lyrics or "")]
    if cut and settings.empty_lyrics:
        watch.warn(
            f"The lyrics of {some_of([item.name for item in cut])} are left out of their windows of {seconds:g} s, "
            "as empty_lyrics asks; a new run trains on them by default."
        )
    elif untimed:
        remedy = "give each an .lrc, which `woodshed label` can write"
        if seconds < LONGEST_SECONDS:
            remedy = f"set sung_clip_seconds to {LONGEST_SECONDS}, which takes more memory and time, or {remedy}"
        watch.warn(
            f"{listed(untimed)} will be cut to windows of {seconds:g} s that keep all the lyrics, even lines that are "
            f"not sung in them; {remedy}."
        )
    unlabelled = [item.name for item in items if is_unlabelled(item) and item.stem != "other"]
    if unlabelled and not settings.empty_lyrics:
        watch.warn(
            f"No lyrics were found for {some_of(unlabelled)}, so the model is told {INSTRUMENTAL}; "
            f"put each song's words in a .lyrics.txt beside it, or {INSTRUMENTAL} if it has none. `woodshed label` "
            "can transcribe them."
        )
    if not sung:
        return ""
    rest = f", and the rest in windows of {seconds:g} s" if cut else ""
    if cut and not untimed and not settings.empty_lyrics:
        rest += ", each with the lines that are sung in it"
    return f"{len(sung) - len(cut)} of {counted(len(sung), 'sung song')} will train whole, with lyrics{rest}."
