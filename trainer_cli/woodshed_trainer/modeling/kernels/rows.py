"""The steps of `modeling/fused.py` and of dropout, each in one pass over a row, and in float32."""

from typing import Any

import numpy as np
from numba import prange

from .compiling import kernel, narrowed, widened

_ONE = np.float32(1)
_LOG2_E = np.float32(np.log2(np.e))
_LN_2 = np.float32(np.log(2))
_WIDEST_POWER = np.float32(126)
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


@kernel()
def _inverse_rms(row: Any, eps: Any) -> Any:
    squares = np.float32(0)
    for j in range(len(row)):
        squares += widened(row[j]) * widened(row[j])
    return _ONE / np.sqrt(squares / np.float32(len(row)) + np.float32(eps))


@kernel(parallel=True)
def norm(x: Any, gain: Any, shift: Any, eps: Any, inverses: Any, out: Any) -> None:
    for i in prange(len(x)):
        row = x[i]
        target = out[i]
        inverse = _inverse_rms(row, eps)
        inverses[i] = inverse
        for j in range(len(row)):
            target[j] = narrowed(widened(row[j]) * inverse * gain[j] + shift[j], target)


@kernel(parallel=True)
def norm_backward(gradient: Any, x: Any, gain: Any, inverses: Any, out: Any) -> None:
    for i in prange(len(x)):
        incoming = gradient[i]
        row = x[i]
        target = out[i]
        inverse = inverses[i]
        along = np.float32(0)
        for j in range(len(row)):
            along += widened(incoming[j]) * gain[j] * widened(row[j])
        along *= inverse * inverse / np.float32(len(row))
        for j in range(len(row)):
            target[j] = narrowed((widened(incoming[j]) * gain[j] - widened(row[j]) * along) * inverse, target)


@kernel(parallel=True)
def turn(x: Any, cos: Any, sin: Any, sign: Any, out: Any) -> None:
    """`x` is [tokens, heads, size], and `cos` and `sin` are [tokens, half of the channels that turn]."""
    half = sin.shape[1]
    for token in prange(len(x)):
        for head in range(x.shape[1]):
            first = x[token, head]
            second = first[half:]
            target = out[token, head]
            second_target = target[half:]
            for j in range(len(first)):
                target[j] = first[j]
            for j in range(half):
                sine = np.float32(sign) * sin[token, j]
                target[j] = narrowed(widened(first[j]) * cos[token, j] - widened(second[j]) * sine, target)
            for j in range(half):
                sine = np.float32(sign) * sin[token, j]
                second_target[j] = narrowed(widened(second[j]) * cos[token, j] + widened(first[j]) * sine, target)


@kernel()
def _sigmoid(x: Any) -> Any:
    """e to the -x is a whole power of two times a short series. The library's `exp` takes one number at a time."""
    power = min(max(-x * _LOG2_E, -_WIDEST_POWER), _WIDEST_POWER)
    whole = np.rint(power)
    rest = (power - whole) * _LN_2
    series = np.float32(0)
    for term in _TAYLOR:
        series = series * rest + term
    return _ONE / (_ONE + series * np.int32((np.int32(whole) + 127) << 23).view(np.float32))


@kernel(parallel=True)
def swiglu(gates: Any, ups: Any, out: Any) -> None:
    for i in prange(len(out)):
        gate = gates[i]
        up = ups[i]
        target = out[i]
        for j in range(len(target)):
            own = widened(gate[j])
            target[j] = narrowed(own * _sigmoid(own) * widened(up[j]), target)


@kernel(parallel=True)
def swiglu_backward(gradient: Any, gates: Any, ups: Any, for_gates: Any, for_ups: Any) -> None:
    for i in prange(len(gradient)):
        incoming = gradient[i]
        gate = gates[i]
        up = ups[i]
        for_gate = for_gates[i]
        for_up = for_ups[i]
        for j in range(len(incoming)):
            own = widened(gate[j])
            opened = _sigmoid(own)
            passed = widened(incoming[j]) * opened
            for_gate[j] = narrowed(passed * (_ONE + own * (_ONE - opened)) * widened(up[j]), for_gate)
            for_up[j] = narrowed(passed * own, for_up)


@kernel(parallel=True)
def drop(x: Any, draws: Any, dropped: Any, out: Any) -> None:
    """Zero where the draw is under `dropped`."""
    for i in prange(len(x)):
        row = x[i]
        own_draws = draws[i]
        target = out[i]
        for j in range(len(row)):
            target[j] = narrowed(widened(row[j]) * np.float32(own_draws[j] >= np.uint16(dropped)), target)
