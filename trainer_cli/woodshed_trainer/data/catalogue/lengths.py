"""How long a song is in this catalogue, whatever samples and mixes lie among the songs."""

from collections.abc import Iterable
from itertools import accumulate

SONG_SECONDS = 240
MIX_SECONDS = 2 * SONG_SECONDS  # a recording that is longer holds several songs


def usual_seconds(lengths: Iterable[float]) -> float:
    """The median of the audio and not of the files, so that a hundred drum hits count for little."""
    every = sorted(lengths)
    songs = [seconds for seconds in every if seconds <= MIX_SECONDS] or every
    most = min(songs[-2:][0], SONG_SECONDS)  # nor can one long file outweigh the rest
    sums = list(accumulate(min(seconds, most) for seconds in songs))
    return next(seconds for seconds, so_far in zip(songs, sums, strict=True) if so_far >= sums[-1] / 2)
