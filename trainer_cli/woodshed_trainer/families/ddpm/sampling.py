"""The DDIM sampler of Song et al. (2021)."""

from collections.abc import Callable

import torch
from diffusers import DDIMScheduler, DDPMScheduler
from PIL import Image
from torch import Tensor, nn

from woodshed_schemas.protocol.canvas import Canvas

from ...runtime.hardware import Hardware
from .model import at_once, predict

SAMPLING_STEPS = 50


@torch.no_grad()
def ddim(
    unet: nn.Module,
    schedule: DDPMScheduler,
    hardware: Hardware,
    noise: Tensor,
    steps: int,
    advance: Callable[[int, int], None],
) -> Tensor:
    """What stock DDIMPipeline makes of `noise`, given `use_clipped_model_output=True`.

    That option keeps a step consistent when its estimate of the picture is clipped, as it often is at first.
    """
    sampler = DDIMScheduler.from_config(schedule.config)
    sampler.set_timesteps(min(steps, len(schedule)))
    parts = noise.split(at_once(len(noise), Canvas(noise.shape[3], noise.shape[2]), hardware.device))
    made = list[Tensor]()
    total = len(parts) * len(sampler.timesteps)
    for part in parts:
        x = hardware.put(part)
        for done, timestep in enumerate(sampler.timesteps, len(made) * len(sampler.timesteps)):
            advance(done, total)
            with hardware.autocast():
                output = predict(unet, x, timestep)
            x = sampler.step(output, timestep, x, use_clipped_model_output=True).prev_sample
        made.append(x.cpu())
    advance(total, total)
    return torch.cat(made).contiguous()


def grid(pictures: Tensor) -> Image.Image:
    """The pictures side by side, in rows as near a square as may be."""
    count, _, height, width = pictures.shape
    across = next(n for n in range(1, count + 1) if n * n >= count)
    sheet = Image.new("RGB", (across * width, -(-count // across) * height))
    levels = ((pictures.nan_to_num().clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 1)
    for index, picture in enumerate(levels):
        sheet.paste(Image.fromarray(picture.numpy()), (index % across * width, index // across * height))
    return sheet
