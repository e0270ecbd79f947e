"""What a training picture is given, and its loss: the objective of Ho et al. (2020)."""

import torch
from diffusers import DDPMScheduler
from torch import Tensor, nn

from ...data.draw import Draw
from ...runtime.hardware import Hardware
from .model import predict


def training_example(picture: Tensor, draw: Draw, timesteps: int, *, flip: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The picture, perhaps mirrored, with its noise and its timestep."""
    generator = draw.generator()
    noise = torch.randn(picture.shape, generator=generator)
    if draw.timestep is not None:
        return picture, noise, torch.tensor(round(draw.timestep * (timesteps - 1)))
    timestep = torch.randint(timesteps, (), generator=generator)
    mirrored = flip and torch.rand((), generator=generator) < 0.5
    return picture.flip(2) if mirrored else picture, noise, timestep


def denoising_errors(
    unet: nn.Module, schedule: DDPMScheduler, hardware: Hardware, pictures: Tensor, noise: Tensor, timesteps: Tensor
) -> Tensor:
    """Each picture's mean squared error. The inputs are on the CPU, and the pictures within -1..1."""
    kind = schedule.config.prediction_type
    if kind == "v_prediction":
        target = schedule.get_velocity(pictures, noise, timesteps)
    else:
        target = pictures if kind == "sample" else noise
    noisy = schedule.add_noise(pictures, noise, timesteps)
    with hardware.autocast():
        output = predict(unet, hardware.put(noisy), hardware.put(timesteps))
    return (output - hardware.put(target)).square().mean((1, 2, 3))
