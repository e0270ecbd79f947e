"""Finding the same recording twice, in another format, at another rate or at another level.

Average spectra, which are small and kept, pick a few suspects for each song. Only those are compared as
waveforms, so two songs are never joined for merely sounding alike, and the decoding stays linear.
"""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import soxr

_RATE = 4_000  # every codec and sample rate keeps the waveform below 2 kHz
_FRAME = 512
_BINS = slice(5, 229)  # 40 to 1,800 Hz
_FLOOR = 40  # dB below the strongest bin; what is weaker is mostly the codec's noise
_SUSPECT = 1.5  # dB, root mean square, between two spectra
_SUSPECTS = 2
SAME = 0.9  # correlation


def timbre(excerpt: np.ndarray, rate: int) -> str:
    """The average spectrum, in fifths of a decibel below its peak, as text."""
    sound = np.pad(soxr.resample(excerpt, rate, _RATE), _FRAME)
    frames = np.lib.stride_tricks.sliding_window_view(sound, _FRAME)[:: _FRAME // 4]
    power = (np.abs(np.fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))[:, _BINS]) ** 2).mean(axis=0)
    below = -10 * np.log10(power / max(power.max(), 1e-30) + 10 ** (-_FLOOR / 10))
    return base64.b64encode(np.round(5 * below.clip(0)).astype(np.uint8).tobytes()).decode()


def suspects(timbres: Sequence[str]) -> Iterator[tuple[int, list[int]]]:
    """Each song's index, with those of the few earlier songs that are nearest to it and near enough."""
    if not timbres:
        return
    points = np.stack([np.frombuffer(base64.b64decode(text), np.uint8) for text in timbres]).astype(np.float32) / 5
    points -= points.mean(axis=1, keepdims=True)
    lengths = (points**2).sum(axis=1)
    for start in range(0, len(points), 256):
        products = points[start : start + 256] @ points[: start + 256].T
        for index, row in enumerate(products, start):
            distances = lengths[index] + lengths[:index] - 2 * row[:index]
            near = np.flatnonzero(distances < _SUSPECT**2 * points.shape[1])
            yield index, near[np.argsort(distances[near], kind="stable")[:_SUSPECTS]].tolist()


def correlation(first: np.ndarray, second: np.ndarray, rate: int) -> float:
    """Of two excerpts at their best alignment. It is exact only where that decides whether they are the same."""
    # The difference lifts the treble, or any two songs over one bass line would pass.
    one, other = (np.diff(soxr.resample(sound, rate, _RATE)) for sound in (first, second))
    energy = float(np.linalg.norm(one) * np.linalg.norm(other))
    if not energy:
        return 0
    size = 1 << (len(one) + len(other)).bit_length()
    cross = np.fft.rfft(one, size) * np.fft.rfft(other, size).conj()
    angles = np.linspace(0, np.pi, len(cross), dtype=np.float32)

    def best(*delays: float) -> float:
        return max(float(np.abs(np.fft.irfft(cross * np.exp(1j * delay * angles))).max()) for delay in delays) / energy

    # Two copies are seldom a whole number of samples apart. The nearest half finds 0.7 of the true peak or more.
    rough = best(0, 0.5)
    return max(rough, best(0.125, 0.25, 0.375, 0.625, 0.75, 0.875)) if 0.7 * SAME <= rough < SAME else rough


def groups(digests: Iterable[str], links: Iterable[tuple[str, str]]) -> Callable[[str], str]:
    """Maps a digest to the least one that it is linked to, however indirectly."""
    parent = {digest: digest for digest in digests}

    def root(digest: str) -> str:
        while parent[digest] != digest:
            parent[digest] = parent[parent[digest]]
            digest = parent[digest]
        return digest

    for link in links:
        least, other = sorted(map(root, link))
        parent[other] = least
    return root
