"""From noise to latents."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor

from ...diffusion.objectives import Objective, alpha_sigma, denoised
from ...diffusion.shifts import shift_by_length
from ...modeling import constants
from .layout import Layout
from .model import Condition, Network

Solver = Literal["euler", "dpmpp", "renoise"]
_HEADROOM_SECONDS = 5


@dataclass(frozen=True)
class Sampler:
    times: Sequence[float]  # from 1 to 0
    objective: Objective
    solver: Solver
    guidance: float = 1
    projection: float = 1  # how much of the guidance's part along the prediction is removed

    @property
    def passes(self) -> int:
        """Guidance asks the model twice at each step."""
        return (len(self.times) - 1) * (1 if self.guidance == 1 else 2)


def valid_frames(layout: Layout, seconds: float) -> int:
    """The duration, and room for the last sound to die away. Any frames beyond are padding."""
    return layout.frames_in(seconds) + _HEADROOM_SECONDS * layout.rate // layout.frame


def generated_frames(layout: Layout, seconds: float) -> int:
    """That room gives way to the model's longest."""
    return min(valid_frames(layout, seconds), max(layout.longest, layout.frames_in(seconds)))


def schedule(steps: int, frames: int, shift: Mapping[str, Any]) -> list[float]:
    return shift_by_length(torch.linspace(1, 0, steps + 1), frames, shift).tolist()


def guided(wanted: Tensor, unprompted: Tensor, guidance: float, projection: float) -> Tensor:
    """Sadat et al. (2024), Eliminating Oversaturation and Artifacts of High Guidance Scales, without momentum."""
    push = wanted - unprompted
    direction = wanted / wanted.norm().clamp(min=1e-8)
    return wanted + (guidance - 1) * (push - projection * (push * direction).sum() * direction)


@constants.sampling()
def generate(
    network: Network,
    noise: Tensor,
    condition: Condition,
    sampler: Sampler,
    generator: torch.Generator,
    on_step: Callable[[], None] = lambda: None,
    before_pass: Callable[[], None] = lambda: None,
) -> Tensor:
    """Euler steps are DDIM steps, which is how they extend to the v objective. 2M is Lu et al. (2022), DPM-Solver++."""
    x = noise
    before = None
    stride = 0.0
    for t, t_next in pairwise(sampler.times):
        before_pass()
        clean = denoised(x, network(x, t, condition).float(), t, sampler.objective)
        if sampler.guidance != 1:
            before_pass()
            unprompted = denoised(x, network(x, t, replace(condition, text=None)).float(), t, sampler.objective)
            clean = guided(clean, unprompted, sampler.guidance, sampler.projection)
        on_step()
        alpha, sigma = map(float, alpha_sigma(t, sampler.objective))
        alpha_next, sigma_next = map(float, alpha_sigma(t_next, sampler.objective))
        if sigma_next == 0:
            return clean
        if sampler.solver == "renoise":
            x = alpha_next * clean + sigma_next * torch.randn(x.shape, generator=generator).to(x.device)
            continue
        aim = clean
        last_stride = stride
        stride = math.log(max(alpha_next, 1e-10) / sigma_next) - math.log(max(alpha, 1e-10) / sigma)
        if sampler.solver == "dpmpp" and before is not None and last_stride:
            aim = clean + (clean - before) * (stride / (2 * last_stride))
        x = sigma_next / sigma * (x - alpha * aim) + alpha_next * aim
        before = clean
    return x
