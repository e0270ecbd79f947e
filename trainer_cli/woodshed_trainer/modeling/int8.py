"""Products with a frozen weight in 8-bit integers, forward and backward.

A few channels of a trained model are far larger than the rest, and would leave the others almost no levels. So the
weight's rows and columns are brought to one length, by r and c, and both sides are turned by a Hadamard matrix H, which
spreads each channel over 64 (Ashkboos et al., 2024, QuaRot). With W = r H s Q H c, where r, s and c are diagonal, and
each row of the input rounded on a scale of its own,

    x Wᵀ = round(x c H) Qᵀ s H r        g W = round(g r H s) Q H c

so one copy of Q, at a byte a weight, serves both directions.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .int8_kernels import integer_matrix, weight_levels

_SPREAD = 64
_ROWS_AT_ONCE = 4 * _SPREAD  # of a weight being rounded, so that the work stays in the processor's cache
_INPUT_LEVELS = 126  # one short of what a byte holds, since a bf16 scale may have been rounded down
_TINY = 1e-30  # the scale of a row of zeros


@cache
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    """Sylvester's matrix of ones and minus ones. Its square is `size` times the identity."""
    if size == 1:
        return torch.ones(1, 1, dtype=dtype)
    return torch.kron(torch.tensor([[1, 1], [1, -1]], dtype=dtype), _hadamard(size // 2, dtype))


def _spread(width: int) -> int:
    return math.gcd(width, _SPREAD)


def _turned(x: Tensor) -> Tensor:
    """x H, for H made of Hadamard blocks along the last axis."""
    size = _spread(x.shape[-1])
    blocks = x.reshape(-1, size)
    if x.dtype == torch.float32:  # on so thin a product, oneDNN is up to twice as fast as `mm`'s MKL
        return torch.ops.mkldnn._linear_pointwise(blocks, _hadamard(size, x.dtype), None, "none", [], "").view(x.shape)
    return (blocks @ _hadamard(size, x.dtype)).view(x.shape)


def _largest(rows: Tensor) -> Tensor:
    """Each row's greatest magnitude. Without their signs, floats sort as their bits do, and integers compare faster."""
    bits = rows.view(torch.int16 if rows.itemsize == 2 else torch.int32)
    return (bits & torch.iinfo(bits.dtype).max).amax(1, keepdim=True).view(rows.dtype)


def _rounded(rows: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """`rows`, which it overwrites, as integers and each row's scale."""
    scales = _largest(rows).div_(levels).clamp_min_(_TINY)
    return rows.div_(scales).round_().to(torch.int8), scales


def _lengths(matrix: Tensor, axis: int) -> Tensor:
    """Of its rows or its columns, and 1 for one of zeros."""
    lengths = matrix.square().sum(axis).sqrt_()
    return lengths.masked_fill_(lengths == 0, 1)


class Int8Weight:
    def __init__(self, weight: Tensor) -> None:
        outputs, inputs = weight.shape
        balanced = weight.to(torch.float32, copy=True)
        self.row_lengths = _lengths(balanced, 1)
        self.column_lengths = _lengths(balanced.div_(self.row_lengths[:, None]), 0)
        spread = _spread(outputs)
        parts = []
        for part in balanced.split(_ROWS_AT_ONCE):
            blocks = _turned(part.div_(self.column_lengths)).view(-1, spread, inputs)
            parts.append(_rounded((_hadamard(spread, torch.float32) @ blocks).flatten(0, 1), weight_levels()))
        integers, scales = map(torch.cat, zip(*parts, strict=True))
        self.matrix = integer_matrix(integers)
        self.scales = scales[:, 0] / (spread * _spread(inputs))

    def forward(self, x: Tensor) -> Tensor:
        """x Wᵀ, in the precision of `x`."""
        turned = _turned(x * self.column_lengths.to(x.dtype))
        rows, scales = _rounded(turned.view(-1, x.shape[-1]), _INPUT_LEVELS)
        product = self.matrix.times_transposed(rows, self.scales, x.dtype).mul_(scales)
        # Not in place, which would return a view, to which an adapter may not add.
        return _turned(product.view(*x.shape[:-1], -1)) * self.row_lengths.to(x.dtype)

    def backward(self, gradient: Tensor) -> Tensor:
        """gradient W."""
        dtype = gradient.dtype
        turned = _turned(gradient * self.row_lengths.to(dtype)).mul_(self.scales.to(dtype))
        rows, scales = _rounded(turned.view(-1, gradient.shape[-1]), _INPUT_LEVELS)
        product = self.matrix.times(rows, dtype).mul_(scales)
        return _turned(product.view(*gradient.shape[:-1], -1)).mul_(self.column_lengths.to(dtype))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Int8Weight, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        y = weight.forward(x)
        return y if bias is None else y.add_(bias.to(y.dtype))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.weight.backward(gradient), None, None


def int8_product(x: Tensor, weight: Int8Weight, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, in the precision of `x`. It keeps nothing of `x`."""
    return _Product.apply(x, weight, bias)
