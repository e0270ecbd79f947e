"""A block's elementwise steps, with gradients written out so that each makes few passes and keeps little.

Only the first argument (both, for `swiglu`) gets a gradient: the others are frozen or follow from the timestep.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor | None, eps: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        inverse = (length.square() / x.shape[-1] + eps).rsqrt()
        ctx.save_for_backward(x, inverse, gain)
        y = x * inverse
        return y.mul_(gain) if shift is None else torch.addcmul(shift, y, gain, out=y)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        x, inverse, gain = ctx.saved_tensors
        scaled = gradient * gain
        along = (scaled * x).mean(-1, keepdim=True) * inverse.pow(3)
        return scaled.mul_(inverse).addcmul_(x, along, value=-1), None, None, None


def rms_norm(x: Tensor, gain: Tensor, eps: float, shift: Tensor | None = None) -> Tensor:
    """x / rms(x) * gain + shift, in float32."""
    return _Norm.apply(x, gain, shift, eps)


def _turn(x: Tensor, cos: Tensor, sin: Tensor, sign: int) -> Tensor:
    y, half = x * cos, x.shape[-1] // 2
    y[..., :half].addcmul_(x[..., half:], sin, value=-sign)
    y[..., half:].addcmul_(x[..., :half], sin, value=sign)
    return y


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _turn(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return _turn(gradient, cos, sin, -1), None, None


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions, pairing a head's two halves. `cos` spans a whole head and `sin` half of one."""
    return _Rotate.apply(x, cos, sin)


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return functional.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ctx.saved_tensors
        return torch.ops.aten.silu_backward(gradient, gate).mul_(up), functional.silu(gate).mul_(gradient)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return _SwiGlu.apply(gate, up)
