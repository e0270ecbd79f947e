"""A song's tempo and key, where its parts agree on them."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel

from woodshed_schemas.labels.keys import usual_spelling

T = TypeVar("T")

RATE = 22_050
LEAST_SECONDS = 5  # less holds too few bars
_PART_SECONDS = (10, 30)
_OPENING_SECONDS = 45
_STEADY = 0.45  # the estimator's confidence below which it calls its own tempo suspect
_SAME_TEMPO = 0.04
_SILENCE = 1e-3  # -60 dB


class Estimates(BaseModel):
    bpm: float | None = None
    keyscale: str | None = None


class _Heard(NamedTuple):
    bpm: float | None
    keyscale: str | None


def can_estimate() -> bool:
    return find_spec("sonara") is not None


def of_whole_song(blocks: Iterator[np.ndarray], seconds: float) -> Estimates:
    """`blocks` are mono at RATE. Only one part is held at a time."""
    heard = [_hear(part) for part in _parts(blocks, seconds) if np.abs(part).max() >= _SILENCE]
    tempos = _agreeing([one.bpm for one in heard if one.bpm], lambda a, b: abs(a / b - 1) <= _SAME_TEMPO)
    keys = _agreeing([one.keyscale for one in heard if one.keyscale], str.__eq__)
    return Estimates(bpm=round(float(np.median(tempos))) if tempos else None, keyscale=keys[0] if keys else None)


def of_opening(excerpt: np.ndarray) -> Estimates:
    """As scan_version 1 estimates: from the end of the first minute, which is past the intro."""
    if len(excerpt) < LEAST_SECONDS * RATE - RATE // 10:
        return Estimates()
    heard = _hear(excerpt[-_OPENING_SECONDS * RATE :])
    return Estimates(bpm=heard.bpm and round(heard.bpm), keyscale=heard.keyscale)


def _parts(blocks: Iterator[np.ndarray], seconds: float) -> Iterator[np.ndarray]:
    """Of equal length, and at least three where the song is long enough."""
    shortest, usual = _PART_SECONDS
    count = max(1, min(3, int(seconds / shortest)), round(seconds / usual))
    length = int(seconds * RATE / count) - 2  # resampling may leave the last a sample short
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= length:
            yield held[:length]
            held = held[length:]


def _hear(sound: np.ndarray) -> _Heard:
    import sonara

    heard = sonara.analyze_signal(sound / max(np.abs(sound).max(), _SILENCE), sr=RATE, features=["bpm", "key"])
    return _Heard(
        bpm=heard["bpm"] if heard["bpm_confidence"] >= _STEADY else None,
        keyscale=usual_spelling(heard["key"]) if heard["key_confidence"] > 0 else None,
    )


def _agreeing(values: Sequence[T], same: Callable[[T, T], bool]) -> list[T]:
    """The largest group that is alike, if it is a majority."""
    group = max(([other for other in values if same(other, value)] for value in values), key=len, default=[])
    return group if 2 * len(group) > len(values) else []
