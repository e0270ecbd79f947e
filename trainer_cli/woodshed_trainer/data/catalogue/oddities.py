"""Telling what does not look like a song beside the rest."""

from collections.abc import Sequence

from woodshed_schemas.protocol.items import Oddity

from .lengths import usual_seconds
from .roles import File

# Stems and single sides are their owner's own song, and train as versions of it. These are not.
LEFT_OUT: tuple[Oddity, ...] = ("one-shot", "project", "reference")
_ROUND_SECONDS = (0.5, 1, 2, 5, 10, 15)


def mark_oddities(files: Sequence[File]) -> None:
    """Set each item's `looks_like`. Where all are stems, or all are drum hits, they are what is to be learned."""
    wholes = [file for file in files if file.role is None]
    if not wholes:
        return
    least = _least_seconds([file.seconds for file in wholes])
    undecided = [file for file in files if file.item.use is None]
    for file in undecided:
        file.item.looks_like = file.role or ("one-shot" if file.seconds < least else None)


def _least_seconds(lengths: Sequence[float]) -> float:
    """A round figure well below the usual length, or 0 if most of the audio is shorter than that."""
    quarter = max(usual_seconds(lengths), min(max(lengths), 2)) / 4
    least = max((seconds for seconds in _ROUND_SECONDS if seconds <= quarter), default=0)
    return least if sum(seconds for seconds in lengths if seconds < least) < sum(lengths) / 2 else 0
