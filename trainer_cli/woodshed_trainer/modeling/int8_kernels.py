"""A matrix of 8-bit integers, multiplied from either side by whichever of oneDNN's kernels this CPU runs well."""

from functools import cache

import torch
from torch import Tensor

_OFFSET = 128  # makes the input unsigned: signed, it would get oneDNN's reference kernel, thousands of times slower


class _AnyCpu:
    """Through the quantised linear layer, which reads one layout only, so the other is made for each use."""

    def __init__(self, matrix: Tensor) -> None:
        self._transposed = matrix.to_mkldnn().transpose(0, 1).detach()  # A view keeps both layouts alive.
        self._row_excess = _excess(self._transposed)
        self._column_excess = _excess(self._transposed.transpose(0, 1))

    def times_transposed(self, rows: Tensor, column_scales: Tensor, dtype: torch.dtype) -> Tensor:
        return _quantised_linear(rows, self._transposed, self._row_excess, column_scales, dtype)

    def times(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        unscaled = torch.ones_like(self._column_excess)
        return _quantised_linear(rows, self._transposed.transpose(0, 1), self._column_excess, unscaled, dtype)


class _Avx512Vnni:
    """`torch._int_mm` reads either layout as it lies. On any other CPU it is a plain loop, fifty times slower."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix

    def times_transposed(self, rows: Tensor, column_scales: Tensor, dtype: torch.dtype) -> Tensor:
        return torch._int_mm(rows, self._matrix.T).to(dtype).mul_(column_scales.to(dtype))

    def times(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        return torch._int_mm(rows, self._matrix).to(dtype)


def _quantised_linear(rows: Tensor, matrix: Tensor, excess: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    """`excess` is what the offset adds to each column's sums. Told of the offset, oneDNN would find it at each call."""
    unsigned = rows.view(torch.uint8) ^ _OFFSET
    no_offsets = torch.zeros(len(scales), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, 0, matrix, scales, no_offsets, -excess * scales, 1.0, 0, dtype, "none", [], ""
    )


def _excess(matrix: Tensor) -> Tensor:
    """The product with a row of zeros. `sum` would make a wide copy of the matrix."""
    inputs, outputs = matrix.shape
    zeros = torch.zeros(1, inputs, dtype=torch.int8)
    return _quantised_linear(zeros, matrix, torch.zeros(outputs), torch.ones(outputs), torch.float32)[0]


def integer_matrix(matrix: Tensor) -> _AnyCpu | _Avx512Vnni:
    """From int8 values of at most `weight_levels()`."""
    vnni = weight_levels() == 127 and torch.cpu._is_vnni_supported()
    # `_int_mm` misreads the layout of a matrix with a side of one.
    return _Avx512Vnni(matrix) if vnni and min(matrix.shape) > 1 else _AnyCpu(matrix)


@cache
def weight_levels() -> int:
    """127, or 63 where larger weights overflow: without VNNI, pairs of products are summed in 16 bits."""
    largest = torch.full((64, 64), 127, dtype=torch.int8)
    sums = _AnyCpu(largest).times(largest, torch.float32)
    return 127 if sums.eq(64 * 127**2).all() else 63


def available() -> bool:
    """Some builds of torch come without oneDNN."""
    try:
        return bool(weight_levels())
    except (AttributeError, RuntimeError):
        return False
