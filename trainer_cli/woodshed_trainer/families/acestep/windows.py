"""The windows of a song whose lines are timed, each with the words that are sung in it."""

from typing import NamedTuple

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings
from woodshed_schemas.userfiles.lyrics.rows import excerpt

from ...data.lyrics.cutting import cut
from .choices import Window, window
from .layout import Layout
from .text import INSTRUMENTAL, song_text


class Placed(NamedTuple):
    start: int | None  # its first frame; None where it may lie anywhere in the song
    window: Window


def needs_lines(item: Item, layout: Layout, settings: AceStepSettings) -> bool:
    return item.sung and not settings.empty_lyrics and not window(item, layout, settings).whole


def windows(item: Item, layout: Layout, settings: AceStepSettings) -> list[Placed]:
    """All that a draw chooses from. They are few and fixed, because each one's text is encoded and cached."""
    longest = window(item, layout, settings)
    if not (item.lines and item.lyrics and item.seconds and needs_lines(item, layout, settings)):
        return [Placed(None, longest)]
    placed = []
    for start, stop, lines in cut(item.lines, layout.frames(item.seconds), longest.frames, layout.frame_rate):
        lyrics = excerpt(item.lyrics, lines[0], lines[-1]) if lines else INSTRUMENTAL
        text = song_text(item, (stop - start) / layout.frame_rate, lyrics)
        placed.append(Placed(start, Window(stop - start, False, text)))
    return placed
