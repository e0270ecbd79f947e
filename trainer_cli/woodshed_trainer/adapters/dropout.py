"""Dropout followed by a product, keeping a seed in place of a mask and a second copy of the input."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_LEVELS = 2**16  # a rate is rounded to a multiple of one over this


def _kept(x: Tensor, seed: int, dropped: int) -> Tensor:
    """Ones and zeros in the shape of `x`; `dropped` out of every `_LEVELS` are zeros."""
    if x.device.type != "cpu":
        generator = torch.Generator(x.device).manual_seed(seed)
        return torch.empty_like(x, dtype=torch.uint8).bernoulli_(1 - dropped / _LEVELS, generator=generator)
    # Four draws from each 64-bit word of a fast generator: a tenth of the time that torch's own takes.
    draws = np.random.SFC64(seed).random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
    return torch.from_numpy((draws >= dropped).view(np.uint8)).view(x.shape)


class _DroppedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, seed: int, dropped: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.mask = (seed, dropped)
        ctx.gain = _LEVELS / (_LEVELS - dropped)
        return functional.linear(x * _kept(x, *ctx.mask), weight) * ctx.gain

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        x, weight = ctx.saved_tensors
        kept = _kept(x, *ctx.mask).to(x.dtype)
        gradient = gradient * ctx.gain
        for_x = (gradient @ weight.to(gradient.dtype)).mul_(kept) if ctx.needs_input_grad[0] else None
        for_weight = None
        if ctx.needs_input_grad[1]:
            for_weight = gradient.flatten(0, -2).T @ (x * kept).flatten(0, -2).to(gradient.dtype)
        return for_x, for_weight, None, None


def dropped_product(x: Tensor, weight: Tensor, rate: float) -> Tensor:
    """`linear(dropout(x, rate), weight)`. The mask follows from the CPU's global generator, on any device."""
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    seed = int(torch.randint(2**62, (), device="cpu")) if dropped else 0
    return _DroppedProduct.apply(x, weight, seed, dropped) if dropped else functional.linear(x, weight)
