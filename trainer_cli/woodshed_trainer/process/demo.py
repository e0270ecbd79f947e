"""The material of `woodshed demo`: a miniature model and a few synthesised tunes, or some drawn pictures."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from woodshed_schemas.protocol.requests import Demo, DemoRequest
from woodshed_schemas.settings import validated

from ..data.songs.audio import write_audio
from ..data.songs.tunes import CAPTION, RATE, tune
from ..runtime.watch import Watch

_SECONDS = 4
_KEYS = {"C": 60, "D": 62, "Eb": 63, "E": 64, "F": 65, "G": 67, "A": 69, "Bb": 70}  # a tune in each; MIDI notes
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
        bpm = 96 + 6 * number
        path = folder / f"tune in {key}.wav"
        write_audio(path, tune(root, bpm, _SECONDS, np.random.default_rng(number)), RATE)
        labels = {"caption": CAPTION, "bpm": bpm, "keyscale": f"{key} major", "instrumental": True}
        path.with_suffix(".json").write_text(json.dumps(labels, indent=2) + "\n", encoding="utf-8")
