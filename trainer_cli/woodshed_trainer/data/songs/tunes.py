"""Synthesised tunes, for when there must be music and the user has given none."""

import numpy as np

RATE = 48_000
CAPTION = "a music box over a soft bass"
_PENTATONIC = (0, 2, 4, 7, 9, 12)


def tune(root: int, bpm: int, seconds: int, random: np.random.Generator) -> np.ndarray:
    """A music box over a soft bass, as [2, samples] at RATE. `root` is a MIDI note."""
    sound = np.zeros((2, seconds * RATE))
    for eighth, start in enumerate(range(0, sound.shape[1], RATE * 30 // bpm)):
        time = np.arange(sound.shape[1] - start) / RATE
        left = random.uniform(0.3, 0.7)
        sound[:, start:] += np.outer([left, 1 - left], _pluck(root + random.choice(_PENTATONIC), time, decay=6))
        if eighth % 4 == 0:
            sound[:, start:] += 0.4 * _pluck(root - 24, time, decay=2)
    return 0.8 * sound / np.abs(sound).max()


def _pluck(note: int, time: np.ndarray, decay: float) -> np.ndarray:
    """Three harmonics, of which the higher die sooner."""
    harmonics = np.arange(1, 4)[:, None]
    waves = np.sin(2 * np.pi * 440 * 2 ** ((note - 69) / 12) * harmonics * time)
    return (waves * np.exp(-decay * harmonics * time) / harmonics).sum(axis=0)
