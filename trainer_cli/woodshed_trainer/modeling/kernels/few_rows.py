"""Products of one or two rows with a frozen weight, which is read once, as it lies, at the pace of the memory.

That leaves time for arithmetic: beside bfloat16 weights the rows stay float32, and beside int8 they get 16 bits.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from ..int8_rounding import SPREAD
from . import FEW_ROWS_STEP
from .compiling import kernel
from .tiles import rotate

_OUTPUTS = 4  # at once, so that each load of an input serves several
_AHEAD = 2 * _OUTPUTS  # rows; the processor's own prefetching stops at the end of each page
_TINY = np.float32(1e-30)  # the scale of a row of zeros
_WORD = ir.IntType(32)
_INDEX = ir.IntType(64)
_WORDS = ir.VectorType(_WORD, 8)
_SHORTS = ir.VectorType(ir.IntType(16), 16)
_FLOATS = ir.VectorType(ir.FloatType(), 8)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _load(builder: Any, row: Any, index: Any, count: int) -> Any:
    kind = ir.VectorType(row.type.pointee, count)
    return builder.load(builder.bitcast(builder.gep(row, [index]), kind.as_pointer()), align=1)


def _add_integers(builder: Any, total: Any, inputs: Any, weights: Any) -> Any:
    return builder.add(total, _call(builder, "llvm.x86.avx2.pmadd.wd", _WORDS, inputs, builder.sext(weights, _SHORTS)))


def _add_floats(builder: Any, total: Any, inputs: Any, weights: Any) -> Any:
    wide = builder.bitcast(builder.shl(builder.zext(weights, _WORDS), _WORDS(16)), _FLOATS)
    return _call(builder, "llvm.fma.v8f32", _FLOATS, inputs, wide, total)


def _emit_dots(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    x, weight, out = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in range(3))
    first = arguments[3]
    in_integers = signature.args[1].dtype == types.int8
    add, sums, lanes = (_add_integers, _WORDS, 16) if in_integers else (_add_floats, _FLOATS, 8)

    def rows_of(array: Any, numbers: list[Any]) -> list[Any]:
        """A number past the end stands for the last row."""
        count, width = cgutils.unpack_tuple(builder, array.shape)
        last = builder.sub(count, _INDEX(1))
        within = (_call(builder, "llvm.smin.i64", _INDEX, number, last) for number in numbers)
        return [builder.gep(array.data, [builder.mul(number, width)]) for number in within]

    inputs = rows_of(x, [_INDEX(0), _INDEX(1)])
    weights = rows_of(weight, [builder.add(first, _INDEX(n)) for n in range(_OUTPUTS)])
    (coming,) = rows_of(weight, [builder.add(first, _INDEX(_AHEAD))])
    totals = [[cgutils.alloca_once_value(builder, sums(None)) for _ in weights] for _ in inputs]
    width = builder.extract_value(x.shape, 1)
    with cgutils.for_range_slice(builder, _INDEX(0), width, _INDEX(FEW_ROWS_STEP)) as (start, _):
        ahead = builder.gep(coming, [builder.mul(start, _INDEX(_OUTPUTS))])
        ahead = builder.bitcast(ahead, ir.IntType(8).as_pointer())
        for line in range(0, _OUTPUTS * FEW_ROWS_STEP * signature.args[1].dtype.bitwidth // 8, 64):
            address = builder.gep(ahead, [_INDEX(line)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _WORD(0), _WORD(3), _WORD(1))
        for offset in range(0, FEW_ROWS_STEP, lanes):
            index = builder.add(start, _INDEX(offset))
            given = [_load(builder, row, index, lanes) for row in inputs]
            for column, row in enumerate(weights):
                stored = _load(builder, row, index, lanes)
                for own, values in zip(totals, given, strict=True):
                    builder.store(add(builder, builder.load(own[column]), values, stored), own[column])
    for place, total in enumerate(total for own in totals for total in own):
        vector = builder.load(total)
        if in_integers:
            vector = builder.sitofp(vector, _FLOATS)
        value = _call(builder, "llvm.vector.reduce.fadd.v8f32", ir.FloatType(), ir.FloatType()(0), vector)
        value.fastmath.add("reassoc")
        builder.store(value, builder.gep(out.data, [_INDEX(place)]))


@intrinsic
def _dots(_typing: Any, x: Any, weight: Any, out: Any, first: Any) -> Any:
    """Both rows of `x` times the weight's rows from `first` on, into `out`, which is [2, _OUTPUTS]."""
    return types.void(x, weight, out, types.int64), _emit_dots


@kernel()
def _block(x: Any, weight: Any, first: int) -> Any:
    """The products with SPREAD of the weight's rows, [2, SPREAD]."""
    block = np.empty((2, SPREAD), np.float32)
    some = np.empty((2, _OUTPUTS), np.float32)
    for start in range(0, SPREAD, _OUTPUTS):
        _dots(x, weight, some, first + start)
        for i in range(2):
            for j in range(_OUTPUTS):
                block[i, start + j] = some[i, j]
    return block


@kernel(parallel=True)
def times_bfloat16(x: Any, weight: Any, out: Any) -> None:
    """x Wᵀ, for contiguous arrays."""
    for number in prange(-(-len(weight) // SPREAD)):
        first = np.int64(number) * SPREAD
        block = _block(x, weight, first)
        for i in range(len(x)):
            for j in range(len(weight[first : first + SPREAD])):
                out[i, first + j] = block[i, j]


@kernel()
def add_low_rank(x: Any, down: Any, up: Any, out: Any) -> None:
    """out += x Aᵀ Bᵀ, where `down` is A and `up` is Bᵀ."""
    for rank in range(len(down)):
        for i in range(len(x)):
            thin = np.float32(0)
            for j in range(x.shape[1]):
                thin += x[i, j] * down[rank, j]
            for j in range(out.shape[1]):
                out[i, j] += thin * up[rank, j]


@kernel()
def _rounded(x: Any, column_lengths: Any) -> Any:
    """The rows rotated, in as many levels as can't overflow a sum of 32 bits, and their scales."""
    width = x.shape[1]
    levels = np.float32(min(2**15 - 1, (2**31 - 1) // (128 * (width // 8))))  # each of 8 lanes has its own sum
    integers = np.empty(x.shape, np.int16)
    scales = np.empty(len(x), np.float32)
    row = np.empty(width, np.float32)
    bits = row.view(np.int32)
    for i in range(len(x)):
        for j in range(width):
            row[j] = x[i, j] * column_lengths[j]
        for start in range(0, width, SPREAD):
            rotate(row[start:])
        # Without their signs floats sort as their bits do, so a row that is not finite gets such a scale.
        top = np.int32(0)
        for j in range(width):
            top = np.int32(max(top, np.int32(bits[j] & 0x7FFFFFFF)))
        scales[i] = np.int32(top).view(np.float32) / levels + _TINY
        inverse = np.float32(1) / scales[i]
        for j in range(width):
            integers[i, j] = np.int32(np.rint(row[j] * inverse))
    return integers, scales


@kernel(parallel=True)
def times_int8(x: Any, integers: Any, column_lengths: Any, scales: Any, row_lengths: Any, out: Any) -> None:
    """x Wᵀ, for the parts of a weight that `modeling/int8_rounding.py` makes. Its sides are multiples of SPREAD."""
    rows, row_scales = _rounded(x, column_lengths)
    for number in prange(len(integers) // SPREAD):
        first = np.int64(number) * SPREAD
        block = _block(rows, integers, first)
        for i in range(len(x)):
            own = block[i]
            for j in range(SPREAD):
                own[j] *= scales[first + j]
            rotate(own)
            for j in range(SPREAD):
                out[i, first + j] = own[j] * row_lengths[first + j] * row_scales[i]
