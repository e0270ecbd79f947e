"""The miniature whose outputs came from the official code, and ways to drive the family on it."""

import json

import numpy as np
import soundfile
import torch
from safetensors.torch import load_file

from tests.support import REFERENCE, no_hub
from tests.trainer.families.loading import loaded
from woodshed_schemas.runs.resolve import resolve_sample, resolve_settings
from woodshed_schemas.settings import StableAudioSettings, validated
from woodshed_trainer.data.scan import usable
from woodshed_trainer.families.rig import Rig
from woodshed_trainer.families.stable_audio.family import FAMILY
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

FOLDER = REFERENCE / "stable-audio"
MODEL = FOLDER / "checkpoint"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))
TENSORS = load_file(FOLDER / "cases.safetensors")
KINDS = list(CASES["adapters"])


def close(found, wanted, tolerance=1e-4):
    torch.testing.assert_close(torch.as_tensor(found).float(), torch.as_tensor(wanted).float(), atol=tolerance, rtol=0)


def settings(**values):
    return validated(StableAudioSettings, {"family": "stable_audio", "data": "songs", "model": MODEL, **values})


def adapter(kind):
    return FOLDER / "adapters" / f"{kind}.safetensors"


def write_songs(folder, lengths=(1.0, 2.5, 7.0), step=37):
    """Captioned chords with a little noise, as 0.wav, 1.wav and so on, each `step` hertz above the last."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, seconds in enumerate(lengths):
        time = np.arange(int(seconds * 44100))[:, None] / 44100
        chord = np.sin(2 * np.pi * time * [220 + step * number, 165 + step * number]) * 0.4
        noise = np.random.default_rng(number).normal(0, 0.05, chord.shape)
        soundfile.write(folder / f"{number}.wav", chord + noise, 44100, "FLOAT")
        (folder / f"{number}.txt").write_text(f"chord {number}")
    return folder


def prepared(data, watch=None, hardware=CPU, checkpointed=0, **values):
    """The family as the loop has it before its first step, and the songs."""
    watch = watch or Watch()
    chosen = resolve_settings({"data": data, "model": MODEL, "estimate": False, **values}, no_hub)
    items = usable(chosen, watch).items
    return loaded(chosen, items, hardware, checkpointed, watch), items


def sample(out, watch=None, **values):
    """`woodshed sample`; latents are read back."""
    request = resolve_sample({"model": MODEL, "out": out, "steps": 4, **values}, no_hub)
    FAMILY.sample(request, Rig(CPU, watch or Watch()))
    return load_file(out)["latents"] if out.suffix == ".safetensors" else soundfile.read(out)
