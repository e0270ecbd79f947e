"""Store a stopped run of each family as this release writes it: `python -m tests.stored.make FOLDER`.

FOLDER must be new, and its name ends up in the stored files. Run it once, when a format version is released.
"""

import json
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
from PIL import Image

import woodshed
from tests.support import REFERENCE
from woodshed_schemas.runs.folder import FORMAT_VERSION

HERE = Path(__file__).parent
COMMON = {"steps": 6, "accumulate": 2, "holdout": 1, "validate_every": 1, "preview_every": 0, "keep_checkpoints": 1}
SONGS = {"rank": 1, "lr": 3e-3, "clip_seconds": 1, "estimate": False}
FAMILIES = {
    "acestep": SONGS | {"model": REFERENCE / "acestep" / "checkpoints" / "acestep-v15-base", "include": "q_proj"},
    "stable-audio": SONGS | {"model": REFERENCE / "stable-audio" / "checkpoint", "include": "to_qkv"},
    "ddpm": {"model": "ddpm", "resolution": 8, "channels": 8, "levels": 2, "batch_size": 1},
}


def write_data(folder, family):
    """From integers alone, so that the files have the same digests on every machine."""
    folder.mkdir()
    for number in range(7):
        if family == "ddpm":
            pixels = (np.arange(64 * 64 * 3) // (97 + 131 * number) * (37 + 2 * number) % 256).astype(np.uint8)
            Image.fromarray(pixels.reshape(64, 64, 3)).save(folder / f"{number}.bmp")
            continue
        with wave.open(str(folder / f"{number}.wav"), "wb") as sound:
            sound.setparams((1, 2, 16_000, 0, "NONE", ""))
            sound.writeframes((np.arange(24_000) * (211 + 97 * number) % 16_000 - 8_000).astype("<i2").tobytes())
        (folder / f"{number}.caption.txt").write_text(f"sawtooth {number}")
    return folder


def store(family, folder):
    """The run stops after its first epoch. What it then went on to do is stored beside it."""
    settings = COMMON | FAMILIES[family] | {"device": "cpu", "data": write_data(folder / "data", family)}
    if isinstance(model := settings["model"], Path):
        settings["model"] = shutil.copytree(model.parent, folder / "models") / model.name
    job = woodshed.start(**settings, out=folder / "run")
    job.stop(after_epoch=True)
    assert job.wait().state == "stopped"
    shutil.copytree(folder / "run", folder / "stored" / "run", ignore=shutil.ignore_patterns("report.html", "*.log"))
    losses = {event.global_step: event.loss for event in woodshed.resume(job.run).events() if event.event == "step"}
    (folder / "stored" / "losses.json").write_text(json.dumps(losses))
    shutil.make_archive(str(HERE / f"format-{FORMAT_VERSION}-{family}"), "zip", folder / "stored")


if __name__ == "__main__":
    for name in FAMILIES:
        (place := Path(sys.argv[1], name)).mkdir(parents=True)
        store(name, place)
