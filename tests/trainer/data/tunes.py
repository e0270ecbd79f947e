"""Synthetic tunes of known tempo and key, and folders of them."""

import numpy as np

NOTES = ["C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B"]
SCALES = {"major": [0, 2, 4, 5, 7, 9, 11], "minor": [0, 2, 3, 5, 7, 8, 10]}


def tune(seconds=1.0, bpm=120, key="C major", seed=0, rate=22_050, drums=True):
    """Chords on I-IV-V-I over a bass, a random melody in the scale, and a drum beat: [2, samples]."""
    random, (note, mode) = np.random.default_rng(seed), key.split()
    sound, beat = np.zeros(round(seconds * rate) + 3 * rate), 60 / bpm
    time = np.arange(round(beat * rate)) / rate

    def add(at, wave):
        sound[round(at * rate) :][: len(wave)] += wave

    def pluck(degree, octave):
        hertz = 440 * 2 ** ((NOTES.index(note) + SCALES[mode][degree % 7] - 9) / 12 + octave)
        return sum(np.sin(2 * np.pi * hertz * k * time) / k**2 for k in (1, 2, 3)) * np.exp(-4 * time / beat)

    for count in range(int(np.ceil(seconds / beat))):
        root, at = (0, 3, 4, 0)[count // 4 % 4], count * beat
        add(at, 0.2 * pluck(root, -2) + 0.12 * sum(pluck(root + step, 0) for step in (0, 2, 4)))
        for half in (0, 0.5):
            add(at + half * beat, random.uniform(0.05, 0.25) * pluck(random.integers(7), 1))
        if drums:
            add(at, 0.5 * np.sin(2 * np.pi * 55 * time) * np.exp(-30 * time))
            add(at, (0.1, 0.25)[count % 2] * random.standard_normal(len(time)) * np.exp(-40 * time))
    sound = sound[: round(seconds * rate)]
    return np.stack([sound, 0.8 * sound]).astype(np.float32) * np.float32(0.7 / np.abs(sound).max())
