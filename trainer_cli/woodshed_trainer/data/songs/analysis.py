"""One pass over a recording: whether it is usable, how long it is, and how it sounds."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from ..labels.tags import Tags, read_tags
from . import estimates
from .audio import checked_blocks, resampled
from .decoders import Recording, Unusable, open_recording
from .duplicates import timbre
from .estimates import Estimates
from .facts import FactCache

MIN_SECONDS = 0.1
SILENCE = 1e-3  # -60 dB
EXCERPT_RATE = 22_050
EXCERPT_SECONDS = 60


class Facts(BaseModel):
    unusable: str | None = None
    seconds: float = 0
    damage: str | None = None
    timbre: str = ""


class Song:
    """A recording, decoded only when the cache lacks what is asked for. Raises Unusable."""

    def __init__(self, path: Path, fact_cache: FactCache, check: Callable[[], None]) -> None:
        self._path = path
        self._fact_cache = fact_cache
        self._check = check
        self.digest = fact_cache.digest(path, self._check_header)
        self.facts = fact_cache.get_or_make(Facts, self.digest, self._analyse)
        if self.facts.unusable:
            raise Unusable(path, self.facts.unusable)

    def tags(self) -> Tags:
        return self._fact_cache.get_or_make(Tags, self.digest, lambda: read_tags(self._path))

    def estimates(self) -> Estimates:
        def mono(recording: Recording) -> Iterator[np.ndarray]:
            for block in checked_blocks(recording, self._path):
                self._check()
                yield block.mean(axis=0, keepdims=True)

        def estimate() -> Estimates:
            with open_recording(self._path) as recording:
                blocks = resampled(mono(recording), recording.rate, estimates.RATE)
                return estimates.of_whole_song((block[0] for block in blocks), self.facts.seconds)

        if self.facts.seconds < estimates.LEAST_SECONDS:
            return Estimates()
        return self._fact_cache.get_or_make(Estimates, (self.digest, "whole song"), estimate)

    def _check_header(self) -> None:
        """What its header rules out is refused before the file is even hashed."""
        with open_recording(self._path) as recording:
            checked_blocks(recording, self._path)

    def _analyse(self) -> Facts:
        samples = 0
        swing = 0.0

        def measured(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
            nonlocal samples, swing
            for block in blocks:
                self._check()
                samples = samples + block.shape[1]
                swing = max(swing, np.ptp(block, axis=1).max() / 2)
                yield block

        with open_recording(self._path) as recording:
            blocks = measured(checked_blocks(recording, self._path))
            try:
                excerpt = _excerpt(blocks, recording.rate)
                for _ in blocks:
                    pass
            except Unusable as error:
                return Facts(unusable=error.reason)
        seconds = samples / recording.rate
        damage = _damage(recording, seconds)
        if seconds < MIN_SECONDS:
            cause = damage or f"it lasts {seconds:.2f} s, under the least of {MIN_SECONDS} s"
            return Facts(unusable=f"{cause}; copy or export it again")
        if swing < SILENCE:
            return Facts(unusable="it is silent (never above -60 dB); export it again with its tracks unmuted")
        sound = timbre(excerpt, EXCERPT_RATE)
        return Facts(seconds=seconds, damage=damage, timbre=sound)


def read_excerpt(path: Path) -> np.ndarray:
    with open_recording(path) as recording:
        return _excerpt(checked_blocks(recording, path), recording.rate)


def _excerpt(blocks: Iterator[np.ndarray], rate: int) -> np.ndarray:
    """The opening in mono, from the first sound on. Takes no more blocks than it needs."""

    def opening() -> Iterator[np.ndarray]:
        wanted = whole = EXCERPT_SECONDS * rate
        for block in blocks:
            mono = block.mean(axis=0, keepdims=True)
            if wanted == whole:
                loud = np.flatnonzero(np.abs(mono) >= SILENCE)
                mono = mono[:, loud[0] if len(loud) else mono.size :]
            if mono.size:
                yield mono[:, :wanted]
            wanted = wanted - mono.size
            if wanted <= 0:
                return

    return np.concatenate([np.zeros((1, 1), np.float32), *resampled(opening(), rate, EXCERPT_RATE)], axis=1)[0]


def _damage(recording: Recording, seconds: float) -> str | None:
    if recording.promised and seconds < recording.promised - 0.2:  # codecs pad by less
        return f"it is cut off or damaged, with {seconds:.1f} s readable of {recording.promised:.1f} s"
    return f"it is cut off or damaged, with {seconds:.1f} s readable" if recording.damaged else None
