"""A block's elementwise work, with gradients by hand: autograd would pass over each tensor thrice as often."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class _Normed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, eps: float, shift: Tensor | None) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        inverse = length.square_().div_(x.shape[-1]).add_(eps).rsqrt_()
        unit = x * inverse
        ctx.save_for_backward(unit, inverse, gain)
        return unit * gain if shift is None else torch.addcmul(shift, unit, gain)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, Tensor | None]:
        unit, inverse, gain = ctx.saved_tensors
        along = gradient * unit
        to_gain = along.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        to_shift = gradient.flatten(0, -2).sum(0) if ctx.needs_input_grad[3] else None
        overlap = (along @ gain).unsqueeze(-1)
        to_x = torch.mul(gradient, gain, out=along).addcmul_(unit, overlap, value=-1 / len(gain)).mul_(inverse)
        return to_x, to_gain, None, to_shift


def normed(x: Tensor, gain: Tensor, eps: float, shift: Tensor | None = None) -> Tensor:
    """RMS normalisation over the last axis, times `gain` plus `shift`, in float32."""
    return _Normed.apply(x, gain, eps, shift)


def rotary(tokens: int, width: int, device: torch.device) -> Tensor:
    """Cosines and sines, as [2, tokens, 1, width / 2], for the first `width` channels of each head."""
    speeds = 1 / 10000 ** (torch.arange(0, width, 2, device=device).float() / width)
    angles = torch.arange(tokens, device=device).float()[:, None, None] * speeds
    return torch.stack([angles.cos(), angles.sin()])


def _turned(x: Tensor, turns: Tensor, direction: int) -> Tensor:
    (cos, sin), half, y = turns, turns.shape[-1], x.clone(memory_format=torch.contiguous_format)
    y[..., :half].mul_(cos).addcmul_(x[..., half : 2 * half], sin, value=-direction)
    y[..., half : 2 * half].mul_(cos).addcmul_(x[..., :half], sin, value=direction)
    return y


class _Rotated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, turns: Tensor) -> Tensor:
        ctx.save_for_backward(turns)
        return _turned(x, turns, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _turned(gradient, ctx.saved_tensors[0], -1), None


def rotated(x: Tensor, turns: Tensor) -> Tensor:
    """Rotary position embedding of [tokens, heads, channels]: Su et al. (2021)."""
    return _Rotated.apply(x, turns)


class _Gated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, both: Tensor) -> Tensor:
        ctx.save_for_backward(both)
        value, gate = both.chunk(2, -1)
        return functional.silu(gate).mul_(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (both,) = ctx.saved_tensors
        result = torch.empty_like(both)
        (value, gate), (to_value, to_gate) = both.chunk(2, -1), result.chunk(2, -1)
        torch.ops.aten.silu_backward.grad_input(torch.mul(gradient, value, out=to_gate), gate, grad_input=to_gate)
        torch.ops.aten.silu.out(gate, out=to_value).mul_(gradient)
        return result


def gated(both: Tensor) -> Tensor:
    """SwiGLU: the first half of the channels, gated by the second. Shazeer (2020)."""
    return _Gated.apply(both)
