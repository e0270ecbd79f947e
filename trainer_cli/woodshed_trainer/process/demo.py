"""The material of `woodshed demo`: a miniature model and a few synthesised tunes, or some drawn pictures."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from woodshed_schemas.requests import Demo, DemoRequest
from woodshed_schemas.settings import validated

from ..data.songs.audio import write_audio
from ..runtime.watch import Watch

_RATE = 48_000
_SECONDS = 4
_KEYS = {"C": 60, "D": 62, "Eb": 63, "E": 64, "F": 65, "G": 67, "A": 69, "Bb": 70}  # a tune in each; MIDI notes
_PENTATONIC = (0, 2, 4, 7, 9, 12)
_SETTINGS = {
    "steps": 60,
    "lr": 5e-3,
    "rank": 8,
    "accumulate": 2,
    "clip_seconds": 3,
    "holdout": 3,
    "validate_every": 15,
    "preview_every": 60,
    "preview_steps": 8,
    "preview_seconds": 3,
}


def command(values: dict[str, Any], watch: Watch) -> Demo:
    request = validated(DemoRequest, values)
    if request.kind == "images":
        from ..families.ddpm.demo import SETTINGS, write_pictures

        data = request.folder / "pictures"
        data.mkdir()
        write_pictures(data)
        return Demo(settings={**SETTINGS, "data": str(data)})
    from ..families.acestep.miniature import write_miniature

    data = request.folder / "songs"
    write_tunes(data)
    watch.check()
    model = write_miniature(request.folder / "model")
    return Demo(settings={**_SETTINGS, "data": str(data), "model": str(model)})


def write_tunes(folder: Path) -> None:
    """Different melodies on the same two instruments, so that the held-out ones share a sound with the rest."""
    for number, (key, root) in enumerate(_KEYS.items()):
        bpm, path = 96 + 6 * number, folder / f"tune in {key}.wav"
        write_audio(path, _tune(root, bpm, np.random.default_rng(number)), _RATE)
        labels = {"caption": "a music box over a soft bass", "bpm": bpm, "keyscale": f"{key} major"}
        path.with_suffix(".json").write_text(json.dumps(labels, indent=2) + "\n", encoding="utf-8")


def _tune(root: int, bpm: int, random: np.random.Generator) -> np.ndarray:
    sound = np.zeros((2, _SECONDS * _RATE))
    for eighth, start in enumerate(range(0, sound.shape[1], _RATE * 30 // bpm)):
        time = np.arange(sound.shape[1] - start) / _RATE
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
