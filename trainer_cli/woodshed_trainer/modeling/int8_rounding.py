"""Rounding a frozen weight for `modeling/int8.py`, which explains the terms. What is rounded is kept in the cache."""

import math
import shutil
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from woodshed_schemas.errors import WoodshedError

from ..storage.cache import Cache
from ..storage.fingerprint import fingerprint
from .mapped import origin, read_weights

SPREAD = 64  # channels in a rotation
_METHOD = 1
_ROWS_AT_ONCE = 4 * SPREAD  # of a weight being rounded, so that the work stays in the processor's cache
_TINY = 1e-30  # the scale of a row of zeros
_SPARE_DISK = 10 * 2**30  # is left for checkpoints, which matter more than a quick start
_SMALLEST_KEPT = 2**18  # numbers; a smaller weight is rounded sooner than it is read


class RoundedWeight(NamedTuple):
    integers: Tensor  # Q
    scales: Tensor  # s, with the gain of both rotations taken out
    row_lengths: Tensor  # r
    column_lengths: Tensor  # c
    longest_inputs: Tensor  # forward and backward, for the compiled product; 0 without it


@cache
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    """Sylvester's matrix of ones and minus ones. Its square is `size` times the identity."""
    if size == 1:
        return torch.ones(1, 1, dtype=dtype)
    return torch.kron(torch.tensor([[1, 1], [1, -1]], dtype=dtype), _hadamard(size // 2, dtype))


def _spread(width: int) -> int:
    return math.gcd(width, SPREAD)


def rotated(x: Tensor) -> Tensor:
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


def rounded_rows(rows: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """`rows`, which it overwrites, as integers and each row's scale."""
    scales = _largest(rows).div_(levels).clamp_min_(_TINY)
    return rows.div_(scales).round_().to(torch.int8), scales


def _lengths(squares: Tensor) -> Tensor:
    """From the sums of squares of rows or of columns, and 1 for one of zeros."""
    return squares.sqrt().masked_fill_(squares == 0, 1)


def _rounded(weight: Tensor, levels: int, compiled: bool, rotate: bool) -> RoundedWeight:
    """No float32 copy of the whole weight is made: between the layers that stay, each would leave a hole."""
    outputs, inputs = weight.shape
    integers = torch.empty(outputs, inputs, dtype=torch.int8)
    scales = torch.empty(outputs, 1)
    row_lengths = torch.empty(outputs)
    column_squares = torch.zeros(inputs)
    parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, outputs, _ROWS_AT_ONCE)]
    for part in parts:
        squares = weight[part].to(torch.float32, copy=True).square_()
        row_lengths[part] = _lengths(squares.sum(1))
        column_squares += squares.div_(row_lengths[part, None].square()).sum(0)
    column_lengths = _lengths(column_squares)
    spread = _spread(outputs)
    for part in parts:
        balanced = weight[part].to(torch.float32, copy=True).div_(row_lengths[part, None])
        balanced.div_(column_lengths)
        if rotate:
            blocks = rotated(balanced).view(-1, spread, inputs)
            balanced = (_hadamard(spread, torch.float32) @ blocks).flatten(0, 1)
        integers[part], scales[part] = rounded_rows(balanced, levels)
    longest = (0.0, 0.0)
    if compiled:
        from .kernels.product import longest_inputs

        longest = longest_inputs(integers)
    scales = scales[:, 0] / (spread * _spread(inputs) if rotate else 1)
    return RoundedWeight(integers, scales, row_lengths, column_lengths, torch.tensor(longest))


def round_weight(
    weight: Tensor, levels: int, compiled: bool, kept_in: Cache | None, *, rotate: bool = True
) -> RoundedWeight:
    """A weight that lies in a model's file is rounded once, and then mapped from the cache."""
    source = origin(weight)
    if not (kept_in and source and weight.numel() >= _SMALLEST_KEPT):
        return _rounded(weight, levels, compiled, rotate)
    digest = fingerprint([source.file], kept_in.watch, kept_in.folder)
    method = _METHOD if rotate else (_METHOD, "unrotated")
    entry = kept_in.entry("rounded-weights", method, digest, source.place, levels, compiled)
    if not entry.is_whole():
        made = _rounded(weight, levels, compiled, rotate)
        try:
            entry.path.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(kept_in.folder).free < _SPARE_DISK:
                return made
            entry.write(made._asdict(), source.file.name)
        except (OSError, WoodshedError):  # then only the next start is slower
            return made
    return RoundedWeight(**read_weights(entry.path))
