"""Which files the speech model hears, and what a vocal stem takes from its song instead."""

import math
from collections.abc import Mapping, Sequence

from woodshed_schemas.protocol.items import Item, Timing

_LIKE_LENGTH = 0.05  # within which a scan, too, gives a stem the times of its song


def songs_followed(items: Sequence[Item]) -> dict[str, Item]:
    """By its name, the song of each vocal stem that has no words of its own."""
    by_name = {item.name: item for item in items}
    followed = {}
    for stem in items:
        song = by_name.get(stem.version_of or "")
        if stem.stem == "vocal" and song and _words(stem) == _words(song):
            followed[stem.name] = song
    return followed


def _words(item: Item) -> tuple[object, ...]:
    return item.lyrics, item.sources.get("lyrics"), bool(item.instrumental)


def heard_for(wanted: Sequence[Item], items: Sequence[Item]) -> list[Item]:
    """The files to hear, so that `wanted` get their words and times. A trimmed stem must be timed by itself."""
    followed = songs_followed(items)
    heard = {}
    for item in wanted:
        song = followed.get(item.name)
        if song and (_shares_times(item, song) or not item.sung):
            heard[song.name] = song
        elif item.stem != "other":
            heard[item.name] = item
    return list(heard.values())


def for_stems(timings: Mapping[str, Timing], items: Sequence[Item]) -> dict[str, Timing]:
    """What the vocal stems take from the timings of their songs."""
    followed = songs_followed(items)
    taken = {}
    for stem in items:
        song = followed.get(stem.name)
        if song is None or song.name not in timings:
            continue
        timing = timings[song.name]
        if _shares_times(stem, song):
            taken[stem.name] = timing
        elif timing.lyrics or not stem.sung:
            taken[stem.name] = timing.model_copy(update={"lines": None})
    return taken


def _shares_times(stem: Item, song: Item) -> bool:
    return math.isclose(stem.seconds or 0, song.seconds or 0, rel_tol=_LIKE_LENGTH)
