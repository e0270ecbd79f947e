"""The int8 product of `modeling/int8.py`, with its scales, rotations and rounding fused around the tiles.

The matrix stays as it lies, row by row. Each thread packs the SPREAD columns that it is about to use, which takes a few
hundredths of the product's time and spares a copy for each direction.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ..int8_rounding import SPREAD
from .compiling import kernel, launch, narrowed, widened
from .tiles import (
    COLUMNS,
    GROUPS,
    NARROW_SUMS,
    OFFSET,
    OFFSETS,
    ROWS,
    RUN,
    SQUARE,
    USED_BITS,
    add_tile,
    rotate,
    transpose_weights,
)

WEIGHT_LEVELS = OFFSET - 1
_INPUT_LEVELS = np.float32(127)
_TINY = np.float32(1e-30)  # the scale of a row of zeros
_LINE = 64  # bytes
_ROUNDING = 4.01  # the most that it adds to the length of a lane's 64 inputs
_IN_FIRST_LANE = np.tile(np.float32([1, 1, 0, 0]), GROUPS)


class Side(NamedTuple):
    """What a product does to the channels on one side of its matrix."""

    lengths: Tensor  # outside the rotation
    scales: Tensor  # between the rotation and the matrix
    longest: float  # that a lane of rounded values may be, when they come in on this side


@kernel()
def _scale_of(row: Any, longest: Any) -> Any:
    """A row that is not finite gets such a scale, since without their signs floats sort as their bits do."""
    bits = row.view(np.int32)
    top = np.int32(0)
    for j in range(len(bits)):
        top = np.int32(max(top, np.int32(bits[j] & 0x7FFFFFFF)))
    scale = np.int32(top).view(np.float32) / _INPUT_LEVELS
    if scale < _TINY:
        return _TINY
    if not NARROW_SUMS:
        return scale
    inverse = np.float32(1) / scale
    most = np.float32(longest * longest)
    for start in range(0, len(row), RUN):
        run = row[start : start + RUN]
        both = np.float32(0)
        first = np.float32(0)
        for j in range(RUN):
            level = run[j] * inverse
            both += level * level
            first += level * level * _IN_FIRST_LANE[j]
        most = max(most, first, both - first)
    return scale * np.sqrt(most) / np.float32(longest)


@kernel()
def _starting_sums(levels: Any) -> Any:
    """Minus what the weights' offset adds to a run, as the 32 bits of a sum."""
    both = np.float32(0)
    first = np.float32(0)
    for j in range(RUN):
        both += levels[j]
        first += levels[j] * _IN_FIRST_LANE[j]
    if not NARROW_SUMS:
        return np.uint32(-OFFSET * np.int64(both))
    return np.uint32(((-OFFSET * np.int64(first)) & 0xFFFF) | ((-OFFSET * np.int64(both - first)) << 16))


@kernel(parallel=True)
def _round_rows(x: Any, before: Any, between: Any, longest: Any, packed: Any, scales: Any) -> None:
    runs = packed.shape[1]
    for tile in prange(len(packed)):
        row = np.zeros(runs * RUN, np.float32)
        levels = np.empty(runs * RUN, np.int8)
        groups = levels.view(np.uint32)
        for place in range(ROWS):
            source = x[min(tile * ROWS + place, len(x) - 1)]
            for j in range(len(source)):
                row[j] = widened(source[j]) * before[j]
            for start in range(0, len(source), SPREAD):
                rotate(row[start:])
            for j in range(len(source)):
                row[j] *= between[j]
            scale = _scale_of(row, longest)
            scales[tile * ROWS + place] = scale
            inverse = np.float32(1) / scale
            for j in range(len(row)):
                row[j] = np.rint(row[j] * inverse)
                levels[j] = np.int8(np.int32(row[j]))
            for run in range(runs):
                own = groups[run * GROUPS :]
                for group in range(GROUPS):
                    packed[tile, run, group, place] = own[group]
                packed[tile, run, GROUPS, place] = _starting_sums(row[run * RUN :])
            row[len(source) :] = 0  # after a scale that is not finite


@kernel()
def _pack_rows(matrix: Any, first: Any, panel: Any) -> None:
    """SPREAD rows of the matrix as columns, [SPREAD / COLUMNS, groups, COLUMNS]."""
    for column in range(0, SPREAD, SQUARE):
        rows = matrix[first + column :]
        packed = panel[column // COLUMNS]
        for group in range(0, matrix.shape[1] // 4, SQUARE):
            transpose_weights(rows[:, 4 * group :], packed[group:, column % COLUMNS :])


@kernel()
def _pack_columns(matrix: Any, first: Any, panel: Any) -> None:
    """The same for SPREAD of its columns, each group of which comes from four rows."""
    words = np.empty(SPREAD, np.uint32)
    flat = matrix.ravel()
    width = matrix.shape[1]
    for group in range(len(matrix) // 4):
        rows = flat[4 * group * width + first :]
        for column in range(SPREAD):
            word = np.uint32(0)
            for byte in range(4):
                value = np.uint32(rows[np.uint64(byte * width + column)])
                word = np.uint32(word | np.uint32(value << np.uint32(8 * byte)))
            words[column] = (word ^ OFFSETS) & USED_BITS
        for column in range(SPREAD):
            panel[column // COLUMNS, group, column % COLUMNS] = words[column]


@kernel()
def _empty_panel(groups: Any) -> Any:
    """It begins on a cache line, so that no load of a tile's straddles two."""
    room = np.empty(groups * SPREAD + _LINE // 4, np.uint32)
    start = -np.int64(room.ctypes.data) % _LINE // 4
    return room[start : start + groups * SPREAD].reshape(SPREAD // COLUMNS, groups, COLUMNS)


@kernel(parallel=True)
def _multiply(packed: Any, row_scales: Any, matrix: Any, transposed: Any, between: Any, after: Any, out: Any) -> None:
    for block in prange(out.shape[1] // SPREAD):
        first = block * SPREAD
        panel = _empty_panel(packed.shape[1] * GROUPS)
        if transposed:
            _pack_rows(matrix, first, panel)
        else:
            _pack_columns(matrix, first, panel)
        totals = np.empty(ROWS * SPREAD, np.int32)
        row = np.empty(SPREAD, np.float32)
        own_between = between[first:]
        own_after = after[first:]
        for tile in range(len(packed)):
            for j in range(len(totals)):
                totals[j] = 0
            for part in range(len(panel)):
                add_tile(packed[tile], panel[part], totals[part * COLUMNS :])
            for place in range(min(ROWS, len(out) - tile * ROWS)):
                sums = totals[place * SPREAD :]
                for j in range(SPREAD):
                    row[j] = np.float32(sums[j]) * own_between[j]
                rotate(row)
                scale = row_scales[tile * ROWS + place]
                target = out[tile * ROWS + place, first:]
                for j in range(SPREAD):
                    target[j] = narrowed(row[j] * own_after[j] * scale, target)


@kernel()
def _longest_lanes(matrix: Any) -> Any:
    """The greatest sum of squares in a lane that runs along a row, and in one that runs down a column."""
    along = np.float32(1)
    down = np.zeros((-(-len(matrix) // RUN), 2, matrix.shape[1]), np.float32)
    for i in range(len(matrix)):
        column_lanes = down[i // RUN, i % 4 // 2]
        for start in range(0, matrix.shape[1], RUN):
            run = matrix[i, start : start + RUN]
            own_lanes = column_lanes[start:]
            both = np.float32(0)
            first = np.float32(0)
            for j in range(len(run)):
                square = np.float32(run[j]) * np.float32(run[j])
                own_lanes[j] += square
                both += square
                first += square * _IN_FIRST_LANE[j]
            along = max(along, first, both - first)
    return along, max(np.float32(1), down.max())


def longest_inputs(matrix: Tensor) -> tuple[float, float]:
    """The length that a lane of inputs may have, in a product with `matrix` transposed and in one with it as it is.

    By Cauchy and Schwarz a lane's sum is at most that times the length of its weights, so no input can overflow it.
    """
    along, down = launch(_longest_lanes, matrix)
    return (2**15 - 1) / along**0.5 - _ROUNDING, (2**15 - 1) / down**0.5 - _ROUNDING


def times(x: Tensor, matrix: Tensor, entering: Side, leaving: Side, *, transposed: bool) -> Tensor:
    """The sides of `matrix` are multiples of SPREAD, and its values are within WEIGHT_LEVELS."""
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    tiles = -(-len(rows) // ROWS)
    packed = np.empty((tiles, -(-rows.shape[1] // RUN), GROUPS + 1, ROWS), np.uint32)
    row_scales = np.empty(tiles * ROWS, np.float32)
    launch(_round_rows, rows, entering.lengths, entering.scales, entering.longest, packed, row_scales)
    out = x.new_empty(*x.shape[:-1], len(leaving.lengths))
    out_rows = out.view(len(rows), len(leaving.lengths))
    launch(
        _multiply, packed, row_scales, matrix.view(torch.uint8), transposed, leaving.scales, leaving.lengths, out_rows
    )
    return out
