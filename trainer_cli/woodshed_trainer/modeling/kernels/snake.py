"""Snake, alone or fused with the transforms around a convolution's products, so that each is one pass over memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from .compiling import kernel
from .transforms import FOURIER, LANES, WINOGRAD

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)
_WINOGRAD_PRODUCTS = len(WINOGRAD.kernel)


def _sine_polynomial() -> list[float]:
    """P, from its highest power down, where sin²(π r) = r² P(r²) for r within a half, to float32's precision."""
    fit = np.polynomial.Chebyshev.interpolate(lambda square: (np.pi * np.sinc(np.sqrt(square))) ** 2, 6, [0, 0.25])
    return fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


class _Code:
    """Writes the instructions for `LANES` channels. An array is given by its number among the arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context = context
        self.builder = builder
        self.kinds = signature.args
        self.arguments = arguments

    def _place(self, array: int, row: int) -> Any:
        """The argument after each array holds the index of its first element, and the step between its rows."""
        builder = self.builder
        data = self.context.make_array(self.kinds[array])(self.context, builder, self.arguments[array]).data
        first, step = cgutils.unpack_tuple(builder, self.arguments[array + 1])
        element = builder.gep(data, [builder.add(first, builder.mul(step, step.type(row)))])
        stored = _HALVES if self.kinds[array].dtype == types.uint16 else _FLOATS
        return builder.bitcast(element, stored.as_pointer())

    def load(self, array: int, row: int) -> Any:
        builder = self.builder
        if self.kinds[array].dtype != types.uint16:
            return builder.load(self._place(array, row), align=4, typ=_FLOATS)
        bits = builder.zext(builder.load(self._place(array, row), align=2, typ=_HALVES), _WORDS)
        return builder.bitcast(builder.shl(bits, _WORDS(16)), _FLOATS)

    def store(self, array: int, row: int, value: Any) -> None:
        builder = self.builder
        if self.kinds[array].dtype == types.uint16:  # rounded as `narrowed` does
            bits = builder.bitcast(value, _WORDS)
            odd = builder.and_(builder.lshr(bits, _WORDS(16)), _WORDS(1))
            rounded = builder.add(builder.add(bits, _WORDS(0x7FFF)), odd)
            value = builder.trunc(builder.lshr(rounded, _WORDS(16)), _HALVES)
        builder.store(value, self._place(array, row), align=2)

    def _call(self, name: str, *values: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return self.builder.call(function, values)

    def times(self, factors: list[np.ndarray], values: list[Any]) -> list[Any]:
        for matrix in factors:
            values = [self._sum(row, values) for row in matrix.round(12).tolist()]
        return values

    def _sum(self, weights: list[float], values: list[Any]) -> Any:
        total = _FLOATS(-0.0)  # adding to this zero changes nothing, so the compiler drops it
        for weight, value in zip(weights, values, strict=True):
            if weight:
                total = self._call("fma", _FLOATS(float(weight)), value, total)
        return total

    def snakes(self, values: list[Any], rate: Any, gain: Any) -> list[Any]:
        """x + gain sin²(π rate x) of each. They advance together, since each step waits for the one before it."""
        builder = self.builder
        periods = [builder.fmul(x, rate) for x in values]
        rests = [builder.fsub(each, self._call("rint", each)) for each in periods]
        squares = [builder.fmul(rest, rest) for rest in rests]
        highest, *lower = map(_FLOATS, _sine_polynomial())
        sums = [highest] * len(values)
        for coefficient in lower:
            sums = [self._call("fma", total, square, coefficient) for total, square in zip(sums, squares, strict=True)]
        waves = map(builder.fmul, sums, squares)
        return [self._call("fma", wave, gain, x) for wave, x in zip(waves, values, strict=True)]


_SOURCE, _TARGET, _CHANNELS = 0, 2, 4


def _step(write: Callable[[_Code], list[Any]]) -> Any:
    """An intrinsic that stores the rows which `write` computes."""

    def typed(typing: Any, source: Any, read: Any, target: Any, written: Any, channels: Any, own: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            code = _Code(context, builder, signature, arguments)
            for row, value in enumerate(write(code)):
                code.store(_TARGET, row, value)
            return context.get_dummy_value()

        return types.void(source, read, target, written, channels, own), build

    return intrinsic(typed)


def _before(factors: list[np.ndarray]) -> Any:
    def write(code: _Code) -> list[Any]:
        rows = [code.load(_SOURCE, row) for row in range(factors[0].shape[1])]
        return code.times(factors, code.snakes(rows, code.load(_CHANNELS, 0), code.load(_CHANNELS, 1)))

    return _step(write)


def _after(factors: list[np.ndarray], *, activated: bool) -> Any:
    def write(code: _Code) -> list[Any]:
        products = [code.load(_SOURCE, row) for row in range(factors[0].shape[1])]
        bias = code.load(_CHANNELS, 0)
        rows = [code.builder.fadd(row, bias) for row in code.times(factors, products)]
        return code.snakes(rows, code.load(_CHANNELS, 1), code.load(_CHANNELS, 2)) if activated else rows

    return _step(write)


_alone = _before([np.eye(1)])
_before_fourier = _before(FOURIER.signal)
_before_winograd = _before(WINOGRAD.signal)
_after_fourier = _after(FOURIER.result, activated=True)
_after_winograd = _after(WINOGRAD.result, activated=False)


@kernel(parallel=True)
def before_products(x: np.ndarray, channels: np.ndarray, hop: int, dilation: int, out: np.ndarray) -> None:
    """Snake and then the signal's transform, from [time, width] to [products, blocks, width].

    `channels` holds Snake's rates and gains. The count of products tells the transform, and one stands for none.
    """
    products, blocks, width = out.shape
    for each in prange(blocks):
        block = np.int64(each)
        start = block // dilation * hop * dilation + block % dilation
        for channel in range(0, width, LANES):
            read = (start * width + channel, dilation * width)
            written = (block * width + channel, blocks * width)
            if products == 1:
                _alone(x, read, out, written, channels, (channel, width))
            elif products == _WINOGRAD_PRODUCTS:
                _before_winograd(x, read, out, written, channels, (channel, width))
            else:
                _before_fourier(x, read, out, written, channels, (channel, width))


@kernel(parallel=True)
def after_products(x: np.ndarray, channels: np.ndarray, hop: int, dilation: int, out: np.ndarray) -> None:
    """The result's transform, the bias and, after a Fourier transform, Snake. `channels` has the biases first."""
    products, blocks, width = x.shape
    for each in prange(blocks):
        block = np.int64(each)
        start = block // dilation * hop * dilation + block % dilation
        for channel in range(0, width, LANES):
            read = (block * width + channel, blocks * width)
            written = (start * width + channel, dilation * width)
            if products == _WINOGRAD_PRODUCTS:
                _after_winograd(x, read, out, written, channels, (channel, width))
            else:
                _after_fourier(x, read, out, written, channels, (channel, width))
