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
    ENTRIES,
    GROUPS,
    NARROW_SUMS,
    OFFSET,
    OFFSETS,
    ROWS,
    RUN,
    SCALE,
    SQUARE,
    START,
    USED_BITS,
    add_tile,
    rotate,
    transpose_weights,
)

WEIGHT_LEVELS = OFFSET - 1
_INPUT_LEVELS = np.float32(127)
_TINY = np.float32(1e-30)  # the scale of a run of zeros
_LINE = 64  # bytes
_ROUNDING = 4.01  # the most that it adds to the length of a lane's 64 inputs
_IN_FIRST_LANE = np.tile(np.array([1, 1, 0, 0], np.float32), GROUPS)


class Side(NamedTuple):
    """What a product does to the channels on one side of its matrix."""

    lengths: Tensor  # outside the rotation
    scales: Tensor  # between the rotation and the matrix
    longest: float  # that a lane of rounded values may be, when they come in on this side


@kernel()
def _scale_of(run: Any, longest: Any) -> Any:
    """A run that is not finite gets such a scale, since without their signs floats sort as their bits do."""
    top = np.int32(0)
    for j in range(RUN):
        top = np.int32(max(top, np.int32(np.float32(run[j]).view(np.int32) & 0x7FFFFFFF)))
    scale = np.int32(top).view(np.float32) / _INPUT_LEVELS
    if scale < _TINY:
        return _TINY
    if not NARROW_SUMS:
        return scale
    inverse = np.float32(1) / scale
    both = np.float32(0)
    first = np.float32(0)
    for j in range(RUN):
        level = run[j] * inverse
        both += level * level
        first += level * level * _IN_FIRST_LANE[j]
    return scale * max(np.float32(1), np.sqrt(max(first, both - first)) / np.float32(longest))


@kernel()
def _round_run(run: Any, scale: Any, levels: Any) -> Any:
    """Returns minus what the weights' offset adds to the run, as the 32 bits of a sum."""
    inverse = np.float32(1) / scale
    both = np.float32(0)
    first = np.float32(0)
    for j in range(RUN):
        level = np.rint(run[j] * inverse)
        levels[j] = np.int8(np.int32(level))
        both += level
        first += level * _IN_FIRST_LANE[j]
    if not NARROW_SUMS:
        return np.uint32(-OFFSET * np.int64(both))
    return np.uint32(((-OFFSET * np.int64(first)) & 0xFFFF) | ((-OFFSET * np.int64(both - first)) << 16))


@kernel(parallel=True)
def _round_rows(x: Any, before: Any, between: Any, longest: Any, packed: Any) -> None:
    """The last tile repeats the last row, and the last run ends in zeros."""
    for tile in prange(len(packed)):
        row = np.zeros(packed.shape[1] * RUN, np.float32)
        levels = np.empty(RUN, np.int8)
        groups = levels.view(np.uint32)
        for place in range(ROWS):
            source = x[min(tile * ROWS + place, len(x) - 1)]
            for j in range(len(source)):
                row[j] = widened(source[j]) * before[j]
            for start in range(0, len(source), SPREAD):
                rotate(row[start:])
            for j in range(len(source)):
                row[j] *= between[j]
            for number in range(packed.shape[1]):
                run = row[number * RUN :]
                scale = _scale_of(run, longest)
                packed[tile, number, SCALE, place] = np.float32(scale).view(np.uint32)
                packed[tile, number, START, place] = _round_run(run, scale, levels)
                for group in range(GROUPS):
                    packed[tile, number, group, place] = groups[group]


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
def _multiply(packed: Any, matrix: Any, transposed: Any, between: Any, after: Any, out: Any) -> None:
    for block in prange(out.shape[1] // SPREAD):
        first = block * SPREAD
        panel = _empty_panel(packed.shape[1] * GROUPS)
        if transposed:
            _pack_rows(matrix, first, panel)
        else:
            _pack_columns(matrix, first, panel)
        totals = np.empty(ROWS * SPREAD, np.float32)
        own_between = between[first:]
        own_after = after[first:]
        for tile in range(len(packed)):
            for j in range(len(totals)):
                totals[j] = 0
            for part in range(len(panel)):
                add_tile(packed[tile], panel[part], totals[part * COLUMNS :])
            for place in range(min(ROWS, len(out) - tile * ROWS)):
                row = totals[place * SPREAD :]
                for j in range(SPREAD):
                    row[j] *= own_between[j]
                rotate(row)
                target = out[tile * ROWS + place, first:]
                for j in range(SPREAD):
                    target[j] = narrowed(row[j] * own_after[j], target)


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
    packed = np.empty((tiles, -(-rows.shape[1] // RUN), ENTRIES, ROWS), np.uint32)
    launch(_round_rows, rows, entering.lengths, entering.scales, entering.longest, packed)
    out = x.new_empty(*x.shape[:-1], len(leaving.lengths))
    out_rows = out.view(len(rows), len(leaving.lengths))
    launch(_multiply, packed, matrix.view(torch.uint8), transposed, leaving.scales, leaving.lengths, out_rows)
    return out
