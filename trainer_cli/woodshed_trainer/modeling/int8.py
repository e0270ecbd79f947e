"""Products with a frozen weight in 8-bit integers, forward and backward.

A few channels of a trained model are far larger than the rest, and would leave the others almost no levels. So the
weight's rows and columns are brought to one length, by r and c, and both sides are turned by a Hadamard matrix H, which
spreads each channel over 64 (Ashkboos et al., 2024, QuaRot). With W = r H s Q H c, where r, s and c are diagonal, and
each row of the input, or each run of a row, rounded on a scale of its own,

    x Wᵀ = round(x c H) Qᵀ s H r        g W = round(g r H s) Q H c

so one copy of Q, at a byte a weight, serves both directions.
"""

from typing import Any

import torch
from torch import Tensor

from ..storage.cache import Cache
from . import kernels
from .int8_kernels import integer_matrix, weight_levels
from .int8_rounding import SPREAD, rotated, round_weight, rounded_rows
from .mapped import release_pages

_INPUT_LEVELS = 126  # one short of what a byte holds, since a bf16 scale may have been rounded down
_STORED_LEVELS = 127


class LibraryWeight:
    """Multiplied by oneDNN, with the steps around the product in torch. It runs on any CPU and takes any shape."""

    def __init__(self, weight: Tensor, cache: Cache | None = None) -> None:
        rounded = round_weight(weight, weight_levels(), False, cache)
        self.matrix = integer_matrix(rounded.integers)
        self.scales = rounded.scales
        self.row_lengths = rounded.row_lengths
        self.column_lengths = rounded.column_lengths
        release_pages(rounded.integers)  # the matrix may have made a copy in its own layout

    def forward(self, x: Tensor) -> Tensor:
        """x Wᵀ, in the precision of `x`."""
        spread = rotated(x * self.column_lengths.to(x.dtype))
        rows, scales = rounded_rows(spread.view(-1, x.shape[-1]), _INPUT_LEVELS)
        product = self.matrix.times_transposed(rows, self.scales, x.dtype).mul_(scales)
        # Detached, or it would count as a view, to which an adapter may not add.
        return rotated(product.view(*x.shape[:-1], -1)).mul_(self.row_lengths.to(x.dtype)).detach()

    def backward(self, gradient: Tensor) -> Tensor:
        """gradient W."""
        dtype = gradient.dtype
        spread = rotated(gradient * self.row_lengths.to(dtype)).mul_(self.scales.to(dtype))
        rows, scales = rounded_rows(spread.view(-1, gradient.shape[-1]), _INPUT_LEVELS)
        product = self.matrix.times(rows, dtype).mul_(scales)
        return rotated(product.view(*gradient.shape[:-1], -1)).mul_(self.column_lengths.to(dtype))


class CompiledWeight:
    """The same two products by our own kernel, which makes one pass over the input and one over the result."""

    def __init__(self, weight: Tensor, cache: Cache | None = None) -> None:
        from .kernels import product

        self._times = product.times
        self.rounded = round_weight(weight, product.WEIGHT_LEVELS, True, cache)
        longest_input, longest_gradient = self.rounded.longest_inputs.tolist()
        self._inputs = product.Side(self.rounded.column_lengths, torch.ones(weight.shape[1]), longest_input)
        self._outputs = product.Side(self.rounded.row_lengths, self.rounded.scales, longest_gradient)

    def forward(self, x: Tensor) -> Tensor:
        return self._times(x, self.rounded.integers, self._inputs, self._outputs, transposed=True)

    def backward(self, gradient: Tensor) -> Tensor:
        return self._times(gradient, self.rounded.integers, self._outputs, self._inputs, transposed=False)


class StoredWeight:
    """On a GPU, where 8 bits only save memory: W = r s Q c is widened for each product, which is in floats.

    The input is not rounded, so there is no rotation to spread its large channels.
    """

    def __init__(self, weight: Tensor, device: torch.device, cache: Cache | None = None) -> None:
        rounded = round_weight(weight.cpu(), _STORED_LEVELS, False, cache, rotate=False)
        self._integers = rounded.integers.to(device)
        self._rows = (rounded.scales * rounded.row_lengths)[:, None].to(device)
        self._columns = rounded.column_lengths.to(device)
        release_pages(rounded.integers)

    def widened(self, dtype: torch.dtype) -> Tensor:
        """The scales stay in float32, since those of a small weight lie below fp16's range."""
        wide = torch.empty_like(self._integers, dtype=dtype)
        return torch.mul(self._integers, self._rows, out=wide).mul_(self._columns)

    def forward(self, x: Tensor) -> Tensor:
        y = x.new_empty(*x.shape[:-1], len(self._integers))  # not a view, so that an adapter may add to it in place
        torch.mm(x.reshape(-1, x.shape[-1]), self.widened(x.dtype).T, out=y.view(-1, y.shape[-1]))
        return y

    def backward(self, gradient: Tensor) -> Tensor:
        return gradient @ self.widened(gradient.dtype)


Int8Weight = LibraryWeight | CompiledWeight | StoredWeight


def int8_weight(weight: Tensor, compiled: bool, cache: Cache | None = None) -> Int8Weight:
    """`compiled` is a wish, which holds where the kernel can take this weight."""
    fits = not any(side % SPREAD for side in weight.shape)
    kind = CompiledWeight if compiled and fits and kernels.instructions() else LibraryWeight
    return kind(weight, cache)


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
