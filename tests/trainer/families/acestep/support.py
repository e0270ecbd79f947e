"""The reference cases, and a family brought as far as the loop would bring it."""

import json

import numpy as np
import soundfile
import torch
from safetensors.torch import load_file

from tests.support import REFERENCE
from tests.trainer.families.loading import loaded
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.data.songs.scan import scan_songs
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

FOLDER = REFERENCE / "acestep"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))
TENSORS = load_file(FOLDER / "cases.safetensors")
DEFAULTS = AceStepSettings(family="acestep", model="acestep", data="songs")


def variant(name):
    return FOLDER / "checkpoints" / f"acestep-v15-{name}"


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def write_tunes(folder, seconds=(1, 1), pitch=220):
    folder.mkdir(exist_ok=True)
    for index, length in enumerate(seconds):
        time = np.arange(int(48000 * length)) / 48000
        tune = 0.3 * np.sin(2 * np.pi * pitch * 1.2**index * time) * np.exp(-4 * (time % 0.5))
        soundfile.write(folder / f"tune{index}.wav", tune, 48000)
        (folder / f"tune{index}.caption.txt").write_text(f"tune number {index}")
        (folder / f"tune{index}.lyrics.txt").write_text("[Instrumental]")
    return folder


def labelled(label, folder):
    """An item with a reference case's labels. Its sound, which no case depends on, is a moment long."""
    labels, path = CASES["labels"][label], write_tunes(folder, [0.1]) / "tune0.wav"
    own = {name: labels[name] for name in ("lyrics", "language", "bpm", "keyscale", "timesignature")}
    identity = {"path": str(path), "name": label, "digest": "moment", "group": label}
    return Item(**identity, seconds=labels["duration"], prompt=labels["caption"], **own)


def prepared(model, data, items=None, hardware=CPU, checkpointed=0, **values):
    """The family with its cache filled and its model loaded, and the items."""
    values = {"estimate": False, "preview_every": 0, "rank": 4, **values}
    settings, watch = AceStepSettings(family="acestep", model=model, data=data, **values), Watch()
    items = items or scan_songs(settings, watch).items
    return loaded(settings, items, hardware, checkpointed, watch), items


def unsettle(model):
    """Move a new adapter off zero, where half of its gradients vanish."""
    generator = torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator).to(parameter.device)


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


def clips(family, item, count, timestep=None):
    """What `losses` hands to the model for so many draws: clean, noise, level and condition."""
    seen = []
    family.loss = lambda *clip: seen.append(clip) or torch.zeros(())
    list(family.losses([Draw(item, seed, seed, timestep) for seed in range(count)]))
    return seen
