"""What a training clip is made of (its window, noise level and condition), and its loss."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...data.draw import Draw
from ...diffusion.objectives import noised_and_target
from ...diffusion.timesteps import LevelSampler, Played, draw_level, logit_normal
from ...runtime.hardware import Hardware
from ...storage.cache import Entry
from .conditioning import context_latents
from .hints import code_start
from .layout import Layout
from .model import Network

_PRETRAINING_DROPOUT = 0.15
# No level of playback is over 0.1 from one of these, and they crowd where its steps do.
_GUIDED_VALIDATION = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 1.0)


class Clip(NamedTuple):
    clean: Tensor
    hints: Tensor | None


def random_window(
    latents: Entry, start: int | None, most: int, generator: torch.Generator, hints: Entry | None
) -> Clip:
    """Up to `most` frames, from `start` or else from anywhere, drawn from the posterior. `hints` are the song's."""
    length = latents.shape("mean")[0]
    frames = min(length, most)
    if start is None:
        start = int(torch.randint(length - frames + 1, (), generator=generator))
    start = min(start, length - frames)  # the VAE may give a frame fewer than the song's length suggests
    if hints:
        start = code_start(start)
    mean, std = (latents.read(name, start, start + frames) for name in ("mean", "std"))
    clean = mean + std * torch.randn(mean.shape, generator=generator)
    return Clip(clean, hints.read("hints", start, start + frames) if hints else None)


def _pretraining_level(layout: Layout, u: Tensor) -> Tensor:
    """The larger of two logit-normal draws, as in the model's own training."""
    return logit_normal(
        u.sqrt(), layout.transformer.get("timestep_mu", -0.4), layout.transformer.get("timestep_sigma", 1.0)
    )


def noise_level(draw: Draw, generator: torch.Generator, sampler: LevelSampler, layout: Layout) -> float:
    """Turbo was distilled on the levels that it plays. The others may be played at any, so they keep their own too."""
    played = Played(layout.playback.levels(), share=1 if layout.turbo else 0.5)
    return draw_level(draw, generator, sampler, partial(_pretraining_level, layout), played)


def validation_levels(layout: Layout) -> tuple[float, ...]:
    if layout.turbo:
        return tuple(sorted(round(timestep, 6) for timestep in layout.playback.levels()))
    return _GUIDED_VALIDATION


def condition_dropout(asked: float | None, layout: Layout) -> float:
    """Guidance needs the model to work unprompted too. Turbo plays without it."""
    if asked is not None:
        return asked
    return 0 if layout.turbo else _PRETRAINING_DROPOUT


def clip_loss(
    network: Network,
    clean: Tensor,
    noise: Tensor,
    timestep: float,
    condition: Tensor,
    silence: Tensor,
    hardware: Hardware,
    hints: Tensor | None = None,
) -> Tensor:
    """Flow matching on one clip, [frames, channels]."""
    noisy, target = noised_and_target(clean, noise, timestep)
    noisy, target, t, condition = map(hardware.put, (noisy, target, torch.tensor(timestep), condition))
    with hardware.autocast():
        velocity = network(noisy, t, condition, context_latents(silence, len(clean), hints))
    return torch.nn.functional.mse_loss(velocity, target)
