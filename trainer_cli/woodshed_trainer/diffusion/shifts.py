"""Warps of the noise level. A longer clip needs more noise to be equally hidden. 0 and 1 stay put."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor


def shift(t: Tensor, factor: float) -> Tensor:
    """Esser et al. (2024), Scaling Rectified Flow Transformers, equation 23."""
    return factor * t / (1 + (factor - 1) * t)


def full(
    t: Tensor,
    length: float,
    base_shift: float = 0.5,
    max_shift: float = 1.15,
    min_length: float = 256,
    max_length: float = 4096,
    use_sine: bool = False,
) -> Tensor:
    """Stable Audio 3: the factor's logarithm is linear in the length."""
    share = (min(max(length, min_length), max_length) - min_length) / (max_length - min_length or 1)
    t = shift(t, math.exp(base_shift + share * (max_shift - base_shift)))
    return torch.sin(t * math.pi / 2) if use_sine else t


def flux(
    t: Tensor,
    length: float,
    alpha_min: float = 1,
    alpha_max: float = 1,
    min_length: float = 256,
    max_length: float = 4096,
) -> Tensor:
    """Stable Audio 3: the factor's logarithm is linear in the length's."""
    share = math.log(min(max(length, min_length), max_length) / min_length) / (math.log(max_length / min_length) or 1)
    return shift(t, alpha_min * (alpha_max / alpha_min) ** share)


def logsnr(
    t: Tensor,
    length: float,
    anchor_logsnr: float = -6.2,
    rate: float = 1,
    anchor_length: float = 2000,
    logsnr_end: float = 2,
) -> Tensor:
    """Stable Audio 3: even steps in t become even steps in the log signal-to-noise ratio."""
    start = anchor_logsnr - rate * math.log2(max(length, 1) / anchor_length)
    return torch.where((t <= 0) | (t >= 1), t, torch.sigmoid(t * (logsnr_end - start) - logsnr_end))


SHIFTS: Mapping[str, Callable[..., Tensor]] = {
    "full": full,
    "flux": flux,
    "logsnr": logsnr,
    "none": lambda t, length: t,
}


def shift_by_length(t: Tensor, length: float, options: Mapping[str, Any]) -> Tensor:
    """The shift that `options` names as its `type`, with the rest as that function's arguments."""
    arguments = dict(options)
    return SHIFTS[arguments.pop("type", "full")](t, length, **arguments)
