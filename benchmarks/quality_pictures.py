"""The picture model's part of quality.py: the images demo through the real trainer, measured apart from it in fp32."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from diffusers import UNet2DModel
from torch import Tensor

import woodshed
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings.ddpm import unet_folder
from woodshed_trainer.families.ddpm import demo, load
from woodshed_trainer.families.ddpm.locating import locate
from woodshed_trainer.families.ddpm.loss import denoising_errors
from woodshed_trainer.families.ddpm.model import as_network
from woodshed_trainer.families.ddpm.sampling import SAMPLING_STEPS, ddim
from woodshed_trainer.runtime.hardware import CPU, Hardware
from woodshed_trainer.runtime.watch import Watch

_SIDE = 32


def _base() -> Path:
    return locate(str(demo.SETTINGS["model"]), Watch())


def _unet(pipeline: Path) -> UNet2DModel:
    unet = UNet2DModel.from_config(load.unet_config(pipeline))
    unet.load_state_dict(load.read_weights(unet_folder(pipeline)))
    as_network(unet.eval())
    return unet


def _noise(count: int) -> Tensor:
    return torch.randn(count, 3, _SIDE, _SIDE, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def _held_out_loss(pipeline: Path) -> float:
    """On twenty sunsets that the demo does not draw, at noise levels spread evenly."""
    timesteps = torch.arange(25, 1000, 50)
    sunsets = [demo.sunset(random.Random(f"held out {n}")).resize((_SIDE, _SIDE)) for n in range(len(timesteps))]
    pictures = torch.from_numpy(np.stack(sunsets)).permute(0, 3, 1, 2) / 127.5 - 1
    errors = denoising_errors(
        _unet(pipeline), load.read_schedule(pipeline), CPU, pictures, _noise(len(pictures)), timesteps
    )
    return errors.mean().item()


def gains(precisions: Sequence[str], steps: int, scratch: Path) -> dict[str, float]:
    demo.write_pictures(scratch / "pictures")
    settings = demo.SETTINGS | {"steps": steps, "batch_size": 4, "holdout": 0, "preview_every": 0, "device": "cpu"}
    base = _held_out_loss(_base())
    found = {}
    for precision in precisions:
        run = RunFolder(scratch / precision)
        woodshed.train(
            data=scratch / "pictures", out=run.path, cache=scratch / "cache", precision=precision, **settings
        )
        found[precision] = base - _held_out_loss(run.adapter)
    return found


def sample_error(narrow: Hardware) -> Tensor:
    """Of the base model's picture from the same noise, in levels of an 8-bit channel."""
    unet = _unet(_base())
    schedule = load.read_schedule(_base())
    exact, rounded = (
        ddim(unet, schedule, hardware, _noise(1), SAMPLING_STEPS, lambda done, total: None)
        for hardware in (CPU, narrow)
    )
    return (rounded - exact) * 127.5
