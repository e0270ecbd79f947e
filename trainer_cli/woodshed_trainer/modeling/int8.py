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
    """Each row's greatest magnitude."""
    if rows.dtype == torch.float32:
        return torch.maximum(rows.amax(1, keepdim=True), rows.amin(1, keepdim=True).neg_())
    # Without their signs, floats sort as their bits do, and integers compare faster than bf16.
    return (rows.view(torch.int16) & 0x7FFF).amax(1, keepdim=True).view(rows.dtype)


def _rounded(rows: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """`rows`, which it overwrites, as integers and each row's scale."""
    scales = _largest(rows).div_(levels).clamp_min_(_TINY)
    return rows.div_(scales).round_().to(torch.int8), scales


def _lengths(squares: Tensor) -> Tensor:
    """From the sums of squares of rows or of columns, and 1 for one of zeros."""
    return squares.sqrt().masked_fill_(squares == 0, 1)


class Int8Weight:
    def __init__(self, weight: Tensor) -> None:
        """No float32 copy of the whole weight is made: between the layers that stay, each would leave a hole."""
        outputs, inputs = weight.shape
        integers = torch.empty(outputs, inputs, dtype=torch.int8)
        scales = torch.empty(outputs, 1)
        self.row_lengths = torch.empty(outputs)
        column_squares = torch.zeros(inputs)
        parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, outputs, _ROWS_AT_ONCE)]
        for part in parts:
            squares = weight[part].to(torch.float32, copy=True).square_()
            self.row_lengths[part] = _lengths(squares.sum(1))
            column_squares += squares.div_(self.row_lengths[part, None].square()).sum(0)
        self.column_lengths = _lengths(column_squares)
        spread = _spread(outputs)
        for part in parts:
            balanced = weight[part].to(torch.float32, copy=True).div_(self.row_lengths[part, None])
            blocks = _turned(balanced.div_(self.column_lengths)).view(-1, spread, inputs)
            rotated = (_hadamard(spread, torch.float32) @ blocks).flatten(0, 1)
            integers[part], scales[part] = _rounded(rotated, weight_levels())
        self.matrix = integer_matrix(integers)
        self.scales = scales[:, 0] / (spread * _spread(inputs))

    def forward(self, x: Tensor) -> Tensor:
        """x Wᵀ, in the precision of `x`."""
        rotated = _turned(x * self.column_lengths.to(x.dtype))
        rows, scales = _rounded(rotated.view(-1, x.shape[-1]), _INPUT_LEVELS)
        product = self.matrix.times_transposed(rows, self.scales, x.dtype).mul_(scales)
        # Detached, or it would count as a view, to which an adapter may not add.
        return _turned(product.view(*x.shape[:-1], -1)).mul_(self.row_lengths.to(x.dtype)).detach()

    def backward(self, gradient: Tensor) -> Tensor:
        """gradient W."""
        dtype = gradient.dtype
        rotated = _turned(gradient * self.row_lengths.to(dtype)).mul_(self.scales.to(dtype))
        rows, scales = _rounded(rotated.view(-1, gradient.shape[-1]), _INPUT_LEVELS)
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
