"""The steps that are written in LLVM's own language: an int8 product's innermost tile, a transposition, a rotation.

A tile multiplies ROWS rows of signed inputs by COLUMNS columns of weights, which are made unsigned by adding OFFSET.
Four inputs make a group, which fills 32 bits, and GROUPS groups make a run. A run's sums stay in registers, and start
from minus what the offset will add. Each run of a row has a scale of its own, so a large channel coarsens only its run.

With VNNI, one instruction adds a group's four products to a sum of 32 bits. AVX2 needs two multiplications for that, so
there each sum is two lanes of 16 bits, which take one pair of products each and are widened only once a run. They may
wrap on the way, but the true sum must fit: see `product.longest_inputs`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..int8_rounding import SPREAD
from . import instructions

NARROW_SUMS = instructions() == "avx2"
OFFSET = 64 if NARROW_SUMS else 128  # a pair of products with larger weights would saturate 16 bits
# The offset is added to four weights at once by flipping one bit of each, and clearing any above it.
OFFSETS = 0x01010101 * OFFSET
USED_BITS = 0x01010101 * (2 * OFFSET - 1)
ROWS = 6
GROUPS = 32
RUN = 4 * GROUPS
# After its groups, a run of inputs holds its starting sums and its scale.
START = GROUPS
SCALE = GROUPS + 1
ENTRIES = GROUPS + 2
SQUARE = 8  # words a side, in a transposition

_WORDS = 8 if NARROW_SUMS else 16  # of 32 bits, in a register
_REGISTERS = 2 if NARROW_SUMS else 4  # for a row, so that all the sums and the weights fit
COLUMNS = _WORDS * _REGISTERS

_WORD = ir.IntType(32)
_INDEX = ir.IntType(64)
_WORD_VECTOR = ir.VectorType(_WORD, _WORDS)
_FLOATS = ir.VectorType(ir.FloatType(), _WORDS)
_LANES = ir.VectorType(ir.IntType(16), 2 * _WORDS)
_BYTES = ir.VectorType(ir.IntType(8), 4 * _WORDS)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _add_group(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    weights = builder.bitcast(weights, _BYTES)
    inputs = builder.bitcast(inputs, _BYTES)
    if not NARROW_SUMS:
        return _call(builder, "llvm.x86.avx512.vpdpbusd.512", _WORD_VECTOR, sums, weights, inputs)
    pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", _LANES, weights, inputs)
    return builder.bitcast(builder.add(builder.bitcast(sums, _LANES), pairs), _WORD_VECTOR)


def _finish_run(builder: Any, sums: Any) -> Any:
    if not NARROW_SUMS:
        return sums
    ones = _LANES([1] * _LANES.count)
    return _call(builder, "llvm.x86.avx2.pmadd.wd", _WORD_VECTOR, builder.bitcast(sums, _LANES), ones)


def _data(context: Any, builder: Any, signature: Any, arrays: Any) -> list[Any]:
    pairs = zip(signature.args, arrays, strict=True)
    return [context.make_array(kind)(context, builder, array) for kind, array in pairs]


def _vector_at(builder: Any, pointer: Any, offset: int, kind: Any = _WORD_VECTOR) -> Any:
    return builder.bitcast(builder.gep(pointer, [_INDEX(offset)]), kind.as_pointer())


def _broadcast(builder: Any, pointer: Any, offset: int) -> Any:
    word = builder.load(builder.gep(pointer, [_INDEX(offset)]))
    first = builder.insert_element(_WORD_VECTOR(None), word, _WORD(0))
    return builder.shuffle_vector(first, first, _WORD_VECTOR([0] * _WORDS))


def _emit_tile(context: Any, builder: Any, signature: Any, arrays: Any) -> None:
    inputs, weights, totals = _data(context, builder, signature, arrays)
    places = [(row, register) for row in range(ROWS) for register in range(_REGISTERS)]
    sums = {place: cgutils.alloca_once(builder, _WORD_VECTOR) for place in places}

    def advanced(pointer: Any, index: Any, words: int) -> Any:
        return builder.gep(pointer, [builder.mul(index, _INDEX(words))])

    with cgutils.for_range(builder, builder.extract_value(inputs.shape, 0)) as run:
        run_inputs = advanced(inputs.data, run.index, ENTRIES * ROWS)
        run_weights = advanced(weights.data, run.index, GROUPS * COLUMNS)
        for row, register in places:
            builder.store(_broadcast(builder, run_inputs, START * ROWS + row), sums[row, register])
        with cgutils.for_range(builder, _INDEX(GROUPS)) as group:
            group_inputs = advanced(run_inputs, group.index, ROWS)
            group_weights = advanced(run_weights, group.index, COLUMNS)
            loaded = [builder.load(_vector_at(builder, group_weights, _WORDS * n), align=4) for n in range(_REGISTERS)]
            for row, register in places:
                before = builder.load(sums[row, register])
                after = _add_group(builder, before, loaded[register], _broadcast(builder, group_inputs, row))
                builder.store(after, sums[row, register])
        for row, register in places:
            total = _vector_at(builder, totals.data, SPREAD * row + _WORDS * register, _FLOATS)
            finished = builder.sitofp(_finish_run(builder, builder.load(sums[row, register])), _FLOATS)
            scale = builder.bitcast(_broadcast(builder, run_inputs, SCALE * ROWS + row), _FLOATS)
            added = _call(builder, f"llvm.fma.v{_WORDS}f32", _FLOATS, finished, scale, builder.load(total, align=4))
            builder.store(added, total, align=4)


@intrinsic
def add_tile(_typing: Any, inputs: Any, weights: Any, totals: Any) -> Any:
    """Add to the first COLUMNS of ROWS rows of float32 `totals`, which lie SPREAD apart.

    `inputs` is [runs, ENTRIES, ROWS] and `weights` is [groups, COLUMNS].
    """
    return types.void(inputs, weights, totals), _emit_tile


def _emit_transposition(context: Any, builder: Any, signature: Any, arrays: Any) -> None:
    """Each round interleaves the first half of the rows with the second."""
    source, target = _data(context, builder, signature, arrays)
    words = ir.VectorType(_WORD, SQUARE)
    half = SQUARE // 2

    def row_of(array: Any, row: int) -> Any:
        start = builder.mul(builder.extract_value(array.strides, 0), _INDEX(row))
        return cgutils.pointer_add(builder, array.data, start, words.as_pointer())

    rows = [builder.load(row_of(source, row), align=1) for row in range(SQUARE)]
    orders = [words([start + n // 2 + SQUARE * (n % 2) for n in range(SQUARE)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [builder.shuffle_vector(rows[n], rows[n + half], order) for n in range(half) for order in orders]
    for number, row in enumerate(rows):
        shifted = builder.xor(row, words([OFFSETS] * SQUARE))
        unsigned = builder.and_(shifted, words([USED_BITS] * SQUARE))
        builder.store(unsigned, row_of(target, number), align=4)


@intrinsic
def transpose_weights(_typing: Any, source: Any, target: Any) -> Any:
    """Copy the first SQUARE groups of the first SQUARE rows, transposed and with OFFSET added to each weight."""
    return types.void(source, target), _emit_transposition


def _emit_rotation(context: Any, builder: Any, signature: Any, arrays: Any) -> None:
    (values,) = _data(context, builder, signature, arrays)
    floats = ir.VectorType(ir.FloatType(), SPREAD)
    place = _vector_at(builder, values.data, 0, floats)
    x = builder.load(place, align=4)
    for bit in (1 << power for power in range(SPREAD.bit_length() - 1)):
        partners = builder.shuffle_vector(x, x, ir.VectorType(_WORD, SPREAD)([i ^ bit for i in range(SPREAD)]))
        signs = floats([-1.0 if i & bit else 1.0 for i in range(SPREAD)])
        x = _call(builder, f"llvm.fma.v{SPREAD}f32", floats, x, signs, partners)
    builder.store(x, place, align=4)


@intrinsic
def rotate(_typing: Any, values: Any) -> Any:
    """Multiply the first SPREAD of the float32 `values` by Sylvester's Hadamard matrix, in place."""
    return types.void(values), _emit_rotation
