"""Bringing clips to one loudness, since the louder of two sounds is taken for the better."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyloudnorm

from ..data.songs.analysis import SILENCE

USUAL = -16.0  # LUFS
_HEADROOM = 1.0  # decibels between the highest peak and full scale
_BLOCK_SECONDS = 0.4  # the least that the meter measures


class Level(NamedTuple):
    loudness: float  # integrated, in LUFS, by ITU-R BS.1770
    peak: float  # in decibels of full scale


def measure(audio: np.ndarray, rate: int) -> Level | None:
    """Of [samples, channels]. None for silence, which no gain would bring to a loudness."""
    if np.ptp(audio, axis=0).max() < SILENCE:
        return None
    peak = float(np.abs(audio).max())
    repeats = math.ceil((_BLOCK_SECONDS * rate + 1) / len(audio))
    # At full scale, because the meter passes over whatever lies below a fixed level.
    loudness = pyloudnorm.Meter(rate).integrated_loudness(np.tile(audio / peak, (repeats, 1)))
    decibels = 20 * math.log10(peak)
    return Level(float(loudness) + decibels, decibels) if math.isfinite(loudness) else None


def common_loudness(levels: Iterable[Level | None]) -> float:
    """The usual one, or less where that would clip one of them."""
    return min([USUAL, *(level.loudness - level.peak - _HEADROOM for level in levels if level)])


def gain(level: Level | None, loudness: float) -> float:
    return 10 ** ((loudness - level.loudness) / 20) if level else 1
