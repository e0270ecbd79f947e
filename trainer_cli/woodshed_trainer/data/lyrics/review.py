"""Warnings of lyrics that may not match the sound that ACE-Step is given with them."""

from collections.abc import Sequence

from woodshed_schemas.messages import action, listed, setting
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings
from woodshed_schemas.settings.acestep import LONGEST_SECONDS
from woodshed_schemas.userfiles.lyrics.rows import sung_rows

from ...runtime.watch import Watch


def is_unlabelled(item: Item) -> bool:
    """Neither its words nor a mark that it has none, so it may well be sung."""
    return not (item.instrumental or (item.lyrics or "").strip())


def some_of(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def untimed_names(cut: Sequence[Item]) -> list[str]:
    return [item.name for item in cut if not item.lines and sung_rows(item.lyrics or "")]


def warn_of_lyrics(items: Sequence[Item], cut: Sequence[Item], settings: AceStepSettings, watch: Watch) -> None:
    """`cut` are the sung songs that are longer than a window."""
    seconds = settings.window_seconds(sung=True)
    untimed = untimed_names(cut)
    if cut and settings.empty_lyrics:
        watch.warn(
            f"The lyrics of {some_of([item.name for item in cut])} are left out of their windows of {seconds:g} s, "
            "as they were when this run began; a new run trains on them by default."
        )
    elif untimed:
        remedy = "give each an .lrc, which " + action("label") + " can write"
        if seconds < LONGEST_SECONDS:
            remedy = (
                "use "
                + setting("sung_clip_seconds", LONGEST_SECONDS)
                + ", which takes more memory and time, or "
                + remedy
            )
        watch.warn(
            f"{listed(untimed)} will be cut to windows of {seconds:g} s that keep all the lyrics, even lines that are "
            f"not sung in them; " + remedy + "."
        )
    unlabelled = [item.name for item in items if is_unlabelled(item) and item.stem != "other"]
    if unlabelled and not settings.empty_lyrics:
        watch.warn(
            f"No lyrics were found for {some_of(unlabelled)}, so the model is told [Instrumental]; "
            f"put each song's words in a .lyrics.txt beside it, or [Instrumental] if it has none; "
            + action("label")
            + " "
            "can transcribe them."
        )
