"""The reference planner, and songs that need no VAE."""

import json

import torch
from safetensors.torch import load_file

from tests.support import REFERENCE, no_hub
from tests.trainer.families.loading import loaded
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.scan import usable
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

FOLDER = REFERENCE / "acestep"
PLANNER = FOLDER / "checkpoints" / "acestep-5Hz-lm-0.6B"
BASE = FOLDER / "checkpoints" / "acestep-v15-base"
CASES = json.loads((FOLDER / "planner_cases.json").read_text(encoding="utf-8"))
TENSORS = load_file(FOLDER / "planner_cases.safetensors")


def write_song(path, latents, **labels):
    path.parent.mkdir(exist_ok=True)
    torch.save({"target_latents": latents, "metadata": labels}, path)
    return path.parent


def write_songs(folder, seconds=(3, 4, 6), **labels):
    """In one style: each draws its codes from the same few."""
    generator = torch.Generator().manual_seed(0)
    groups = TENSORS["codes.latents"][0, :40].view(8, 5, -1)
    for number, length in enumerate(seconds):
        latents = groups[torch.randint(len(groups), (5 * length,), generator=generator)].flatten(0, 1)
        own = {"caption": f"tune {number}", "lyrics": "la la", "bpm": 90, "keyscale": "D minor", "timesignature": "4"}
        write_song(folder / f"{number}.pt", latents, **own | labels)
    return folder


def prepared(data, checkpointed=0, watch=None, **values):
    """The family with its cache filled and its model loaded, and the items."""
    settings = resolve_settings({"data": data, "model": PLANNER, "rank": 4, **values}, no_hub)
    items = usable(settings, Watch()).items
    return loaded(settings, items, CPU, checkpointed, watch), items
