"""A block's elementwise steps, with gradients written out so that each makes few passes and keeps little.

At a real model's width, a CPU does each in one compiled pass. Otherwise it works in the precision of its input:
on a CPU, mixing two precisions in one operation costs a copy of both sides.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..runtime import hardware
from . import kernels


def _launch(name: str, *arguments: Any) -> None:
    from .kernels import compiling, rows

    compiling.launch(getattr(rows, name), *arguments)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1]).contiguous()


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor | None, eps: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float()
        inverse = (length.square() / x.shape[-1] + eps).rsqrt().to(x.dtype)
        ctx.save_for_backward(x, inverse, gain)
        y = x * inverse
        return y.mul_(gain) if shift is None else torch.addcmul(shift, y, gain, out=y)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        x, inverse, gain = ctx.saved_tensors
        for_gain = (x * inverse).mul_(gradient).sum_to_size(gain.shape) if ctx.needs_input_grad[1] else None
        for_shift = gradient.sum_to_size(gain.shape) if ctx.needs_input_grad[2] else None
        scaled = gradient * gain
        along = ((scaled * x).mean(-1, keepdim=True) * inverse.float().pow(3)).to(x.dtype)
        return scaled.mul_(inverse).addcmul_(x, along, value=-1), for_gain, for_shift, None


class _CompiledNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, eps: float) -> Tensor:
        y = x.new_empty(x.shape)
        inverses = torch.empty(*x.shape[:-1], 1)
        _launch("norm", _rows(x), gain, shift, eps, inverses.view(-1), _rows(y))
        ctx.save_for_backward(x, inverses, gain)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        x, inverses, gain = ctx.saved_tensors
        for_x = x.new_empty(x.shape)
        _launch("norm_backward", _rows(gradient), _rows(x), gain, inverses.view(-1), _rows(for_x))
        for_gain = _rows((x * inverses).mul_(gradient)).sum(0) if ctx.needs_input_grad[1] else None
        for_shift = _rows(gradient).sum(0, dtype=torch.float32) if ctx.needs_input_grad[2] else None
        return for_x, for_gain, for_shift, None


def rms_norm(x: Tensor, gain: Tensor, eps: float, shift: Tensor | None = None, *, heads: int = 1) -> Tensor:
    """x / rms(x) * gain + shift over the last axis (Zhang and Sennrich, 2019). `shift` is shaped as `gain` is."""
    if kernels.suit(x, heads * x.shape[-1]) and gain.numel() == x.shape[-1]:
        shift = torch.zeros_like(gain) if shift is None else shift
        return _CompiledNorm.apply(x, gain.flatten().float().contiguous(), shift.flatten().float().contiguous(), eps)
    if x.device.type in hardware.CARDS and gain.numel() == x.shape[-1]:
        with torch.autocast(x.device.type, enabled=False):  # which would make and keep a float32 copy of x
            y = functional.rms_norm(x, x.shape[-1:], gain.flatten().to(x.dtype), eps)
        return y if shift is None else y + shift.to(x.dtype)
    return _Norm.apply(x, gain.to(x.dtype), None if shift is None else shift.to(x.dtype), eps)


class Rotary(NamedTuple):
    cos: Tensor  # [tokens, 1, head size]; 1 for the channels that don't turn
    sin: Tensor  # [tokens, 1, half of the channels that do]


def rotary_positions(tokens: int, head_size: int, turning: int, theta: float, device: torch.device) -> Rotary:
    """For the first `turning` channels of each head (Su et al., 2021)."""
    rates = 1 / theta ** (torch.arange(0, turning, 2, device=device).float() / turning)
    angles = torch.arange(tokens, device=device)[:, None, None] * rates
    return Rotary(functional.pad(angles.cos().repeat(1, 1, 2), (0, head_size - turning), value=1), angles.sin())


def _turn(x: Tensor, cos: Tensor, sin: Tensor, sign: int) -> Tensor:
    if kernels.suit(x, x.shape[-2] * x.shape[-1]) and x.shape[:-2].numel() == len(sin) == sin.shape[:-1].numel():
        tokens = x.reshape(-1, *x.shape[-2:]).contiguous()
        y = x.new_empty(x.shape)
        _launch("turn", tokens, _rows(cos).float(), _rows(sin).float(), sign, y.view(tokens.shape))
        return y
    first = (..., slice(sin.shape[-1]))
    second = (..., slice(sin.shape[-1], 2 * sin.shape[-1]))
    y = x * cos
    y[first].addcmul_(x[second], sin, value=-sign)
    y[second].addcmul_(x[first], sin, value=sign)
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


def rotate(x: Tensor, rotary: Rotary) -> Tensor:
    """[..., tokens, heads, size], turned by position. The two halves of the turning channels pair up."""
    return _Rotate.apply(x, rotary.cos.to(x.dtype), rotary.sin.to(x.dtype))


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, kept_as: torch.dtype) -> Tensor:
        ctx.save_for_backward(gate.to(kept_as), up.to(kept_as))
        if not kernels.suit(gate, gate.shape[-1]):
            return functional.silu(gate).mul_(up)
        y = gate.new_empty(gate.shape)
        _launch("swiglu", _rows(gate), _rows(up), _rows(y))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        if kernels.suit(gradient, gradient.shape[-1]):
            for_gate, for_up = (gradient.new_empty(gradient.shape) for _ in range(2))
            _launch("swiglu_backward", *map(_rows, (gradient, *ctx.saved_tensors, for_gate, for_up)))
            return for_gate, for_up, None
        gate, up = (kept.to(gradient.dtype) for kept in ctx.saved_tensors)
        return torch.ops.aten.silu_backward(gradient, gate).mul_(up), functional.silu(gate).mul_(gradient), None


def swiglu(gate: Tensor, up: Tensor, *, from_int8: bool = False) -> Tensor:
    """Shazeer (2020). Inputs that come from int8 products are kept in bf16, which is finer than their own error."""
    narrow = from_int8 and torch.is_grad_enabled()
    return _SwiGlu.apply(gate, up, torch.bfloat16 if narrow else gate.dtype)
