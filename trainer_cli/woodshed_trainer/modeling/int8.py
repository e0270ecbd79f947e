"""Products with a frozen weight in 8-bit integers, forward and backward, on oneDNN's kernels.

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


def _integer_product(rows: Tensor, matrix: Tensor, column_scales: Tensor, dtype: torch.dtype) -> Tensor:
    """Of int8 `rows`, which it overwrites."""
    # Signed input would get oneDNN's reference kernel, which is thousands of times slower.
    unsigned = rows.view(torch.uint8).bitwise_xor_(128)
    no_offsets = torch.zeros(len(column_scales), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, 128, matrix, column_scales, no_offsets, None, 1.0, 0, dtype, "none", [], ""
    )


@cache
def weight_levels() -> int:
    """127, or 63 where larger weights overflow: without VNNI, pairs of products are summed in 16 bits."""
    largest = torch.full((_SPREAD, _SPREAD), 127, dtype=torch.int8)
    sums = _integer_product(largest.clone(), largest.to_mkldnn(), torch.ones(_SPREAD), torch.float32)
    return 127 if sums.eq(_SPREAD * 127**2).all() else 63


def available() -> bool:
    """Some builds of torch, such as that for Apple silicon, come without the kernels."""
    try:
        return bool(weight_levels())
    except (AttributeError, RuntimeError):
        return False


def _rounded_product(rows: Tensor, matrix: Tensor, column_scales: Tensor) -> Tensor:
    """`rows`, which it overwrites, times the integer `matrix`."""
    scales = rows.abs().amax(1, keepdim=True).div_(_INPUT_LEVELS).clamp_min_(_TINY)
    integers = rows.div_(scales).round_().to(torch.int8)
    return _integer_product(integers, matrix, column_scales, rows.dtype).mul_(scales)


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
        integers = torch.empty(outputs, inputs, dtype=torch.int8)
        scales = []
        for part, rounded in zip(balanced.split(_ROWS_AT_ONCE), integers.split(_ROWS_AT_ONCE), strict=True):
            blocks = _turned(part.div_(self.column_lengths)).view(-1, spread, inputs)
            turned = (_hadamard(spread, torch.float32) @ blocks).flatten(0, 1)
            scales.append(turned.abs().amax(1, keepdim=True).div_(weight_levels()).clamp_min_(_TINY))
            rounded.copy_(turned.div_(scales[-1]).round_())
        self.matrix = integers.to_mkldnn().transpose(0, 1)  # [inputs, outputs], as the forward product reads it
        self.scales = torch.cat(scales)[:, 0] / (spread * _spread(inputs))

    def forward(self, x: Tensor) -> Tensor:
        """x Wᵀ, in the precision of `x`."""
        rows = _turned(x * self.column_lengths.to(x.dtype)).view(-1, x.shape[-1])
        product = _rounded_product(rows, self.matrix, self.scales)
        return _turned(product.view(*x.shape[:-1], -1)) * self.row_lengths.to(x.dtype)

    def backward(self, gradient: Tensor) -> Tensor:
        """gradient W."""
        dtype = gradient.dtype
        rows = _turned(gradient * self.row_lengths.to(dtype)).view(-1, gradient.shape[-1]).mul_(self.scales.to(dtype))
        product = _rounded_product(rows, self.matrix.transpose(0, 1), torch.ones(len(self.column_lengths)))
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
