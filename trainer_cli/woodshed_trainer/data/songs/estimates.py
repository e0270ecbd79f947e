"""A song's tempo and key, where its parts agree on them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from woodshed_schemas.userfiles.labels.keys import usual_spelling

RATE = 22_050
LEAST_SECONDS = 5  # less holds too few bars
_PART_SECONDS = 30
_LEAST_PART_SECONDS = 10
_SURE_SECONDS = 20  # in a shorter part, the beat is often counted in threes for twos or fours
_MISCOUNTS = (2 / 3, 3 / 4, 4 / 3, 3 / 2)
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
    """`blocks` are mono at RATE. Of a long song, only one part is held at a time."""
    kept = list(blocks) if 2 * _LEAST_PART_SECONDS <= seconds < 2 * _SURE_SECONDS else []
    heard = [_hear(part) for part in _parts(iter(kept) if kept else blocks, seconds) if np.abs(part).max() >= _SILENCE]
    tempos = [one.bpm for one in heard]
    if kept and (whole := _hear(np.concatenate(kept)).bpm):
        tempos = [whole if _is_near(tempo or whole, whole, (1, *_MISCOUNTS)) else tempo for tempo in tempos]
    return Estimates(bpm=_agreed_tempo(tempos), keyscale=_agreed_key([one.keyscale for one in heard]))


def _parts(blocks: Iterator[np.ndarray], seconds: float) -> Iterator[np.ndarray]:
    """Of equal length. Two can disagree and three can outvote, so there are that many as soon as they fit."""
    fewest = 3 if seconds >= 3 * _SURE_SECONDS else 2 if seconds >= 2 * _LEAST_PART_SECONDS else 1
    count = max(fewest, round(seconds / _PART_SECONDS))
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


def _is_near(tempo: float, other: float, ratios: Sequence[float] = (1,)) -> bool:
    return any(abs(tempo / (other * ratio) - 1) <= _SAME_TEMPO for ratio in ratios)


def _agreed_tempo(tempos: Sequence[float | None]) -> int | None:
    """That of two thirds of the parts that have a steady beat, if those are half the song."""
    steady = [tempo for tempo in tempos if tempo]
    group = max(([other for other in steady if _is_near(other, tempo)] for tempo in steady), key=len, default=[])
    if group and 3 * len(group) >= 2 * len(steady) and 2 * len(steady) >= len(tempos):
        return round(float(np.median(group)))
    return None


def _agreed_key(keys: Sequence[str | None]) -> str | None:
    """That of most parts. Less is asked than of the tempo, since a chorus often leans to a neighbouring key."""
    return next((key for key, count in Counter(keys).items() if 2 * count > len(keys)), None)
