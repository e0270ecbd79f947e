"""Dropout followed by a product, keeping a seed in place of a mask and a second copy of the input."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..modeling import kernels

_LEVELS = 2**16  # a rate is rounded to a multiple of one over this


def _dropper(like: Tensor, seed: int, dropped: int) -> Callable[[Tensor], Tensor]:
    """Zeroes the same `dropped` out of every `_LEVELS` places in any tensor that is shaped `like` this."""
    if like.device.type != "cpu":
        generator = torch.Generator(like.device).manual_seed(seed)
        return torch.empty_like(like, dtype=torch.uint8).bernoulli_(1 - dropped / _LEVELS, generator=generator).mul
    # Four draws from each 64-bit word of a fast generator: a tenth of the time that torch's own takes.
    draws = np.random.SFC64(seed).random_raw(-(-like.numel() // 4)).view(np.uint16)[: like.numel()]
    if not kernels.suit(like, like.shape[-1]):
        return torch.from_numpy((draws >= dropped).view(np.uint8)).view(like.shape).mul
    from ..modeling.kernels import compiling, rows

    def drop(x: Tensor) -> Tensor:
        own = x.reshape(-1, x.shape[-1]).contiguous()
        out = torch.empty_like(own)
        compiling.launch(rows.drop, own, draws.reshape(own.shape), dropped, out)
        return out.view(x.shape)

    return drop


class _DroppedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, seed: int, dropped: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.mask = (seed, dropped)
        ctx.gain = _LEVELS / (_LEVELS - dropped)
        return functional.linear(_dropper(x, seed, dropped)(x), weight) * ctx.gain

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        x, weight = ctx.saved_tensors
        drop = _dropper(x, *ctx.mask)
        gradient = gradient * ctx.gain
        for_x = drop(gradient @ weight.to(gradient.dtype)) if ctx.needs_input_grad[0] else None
        for_weight = None
        if ctx.needs_input_grad[1]:
            for_weight = gradient.flatten(0, -2).T @ drop(x).flatten(0, -2).to(gradient.dtype)
        return for_x, for_weight, None, None


def dropped_product(x: Tensor, weight: Tensor, rate: float) -> Tensor:
    """`linear(dropout(x, rate), weight)`. The mask follows from the CPU's global generator, on any device."""
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    seed = int(torch.randint(2**62, (), device="cpu")) if dropped else 0
    return _DroppedProduct.apply(x, weight, seed, dropped) if dropped else functional.linear(x, weight)
