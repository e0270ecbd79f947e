"""How a training clip's noise level t is drawn. 0 is clean and 1 is pure noise.

Each sampler is a quantile function: it turns a uniform number u into a level.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from ..data.draw import Draw


def logit_normal(u: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Esser et al. (2024), Scaling Rectified Flow Transformers, section 3.1."""
    return torch.sigmoid(mean + std * ndtri(u))


def trunc_logit_normal(u: Tensor, cut: float = 0.075) -> Tensor:
    """Stable Audio 3: a logit-normal above `cut`, stretched back over 0..1 and flipped."""
    below = ndtr(torch.logit(u.new_tensor(cut)))
    return 1 - (logit_normal(1 - (1 - below) * u) - cut) / (1 - cut)


def log_snr(u: Tensor, mean: float = -1.2, std: float = 2.0) -> Tensor:
    """Stable Audio 3: ln((1 - t) / t) is normal."""
    return logit_normal(u, -mean, std).clamp(1e-4, 1 - 1e-4)


def log_snr_uniform(u: Tensor, low: float = -6.0, high: float = 5.0) -> Tensor:
    """Stable Audio 3: ln((1 - t) / t) is uniform."""
    return torch.sigmoid(u * (high - low) - high).clamp(1e-4, 1 - 1e-4)


@lru_cache(maxsize=4)
def _sobol_digits(seed: int) -> tuple[int, list[int]]:
    engine = torch.quasirandom.SobolEngine(1, scramble=True, seed=seed)
    return int(engine.shift[0]), engine.sobolstate[0].tolist()


def sobol(position: int, seed: int) -> Tensor:
    """Point `position` of torch's scrambled Sobol sequence, from its Gray code, without walking there."""
    point, directions = _sobol_digits(seed)
    for bit, direction in enumerate(directions):
        point ^= direction * ((position ^ position >> 1) >> bit & 1)
    return torch.tensor(point / 2 ** len(directions), dtype=torch.float64)


class LevelSampler(NamedTuple):
    """Which sampler draws the levels, with the parameters of those that have any."""

    name: str
    seed: int  # of the Sobol sequence
    one_shot_share: float  # of draws that are pure noise
    mean_logsnr: float
    std_logsnr: float
    min_logsnr: float
    max_logsnr: float


class Played(NamedTuple):
    """The levels that playback visits, and the share of draws that the `playback` sampler spreads evenly over them."""

    levels: Sequence[float]
    share: float


def draw_level(
    draw: Draw,
    generator: torch.Generator,
    sampler: LevelSampler,
    own: Callable[[Tensor], Tensor],
    played: Played,
    shift: Callable[[Tensor], Tensor] = lambda t: t,
) -> float:
    """The draw's level: a validation draw's as given; else one shot, a played level, or one sampled and shifted.

    `own` is the quantile function that the `model` sampler stands for. The larger of two draws of a
    sampler is that sampler at `u.sqrt()`. The generator advances equally whatever the sampler.
    """
    u, one_shot = torch.rand(2, generator=generator, dtype=torch.float64)
    if draw.timestep is not None:
        return draw.timestep
    if one_shot < sampler.one_shot_share:
        return 1.0
    if sampler.name == "playback" and u < played.share:
        return played.levels[int(u / played.share * len(played.levels))]
    samplers: dict[str, Callable[[], Tensor]] = {
        "playback": lambda: own((u - played.share) / (1 - played.share)),
        "model": lambda: own(u),
        "uniform": lambda: sobol(draw.position, sampler.seed),
        "logit_normal": lambda: logit_normal(u),
        "trunc_logit_normal": lambda: trunc_logit_normal(u),
        "log_snr": lambda: log_snr(u, sampler.mean_logsnr, sampler.std_logsnr),
        "log_snr_uniform": lambda: log_snr_uniform(u, sampler.min_logsnr, sampler.max_logsnr),
    }
    return float(shift(samplers[sampler.name]()))
