"""How much faster than fp32 this CPU is in each narrower arithmetic.

It is measured, because a CPU's flags say little: the same call can be four times as fast as fp32 or a thousand times
as slow, depending on which kernel the library has for it.
"""

import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from pydantic import BaseModel
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting

from ..data.songs.facts import FactCache
from ..runtime.hardware import Hardware
from . import int8, int8_kernels, kernels
from .kernels import NARROWEST_MODEL

_WORTHWHILE = 1.25  # times as fast as the next wider arithmetic
_WORTHWHILE_OVER_FP32 = 1.05  # for int8, which halves the weights' memory and gains more in a model than when timed
_HOPELESS = 0.2  # on a small product, which is tried first so that a slow kernel is found out quickly
# A thread's own time leaves out other programs', but Windows counts it in steps of 16 ms.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time

Product = Callable[[Tensor, Tensor], Callable[[], Tensor]]  # prepares an input and a weight to be multiplied


@dataclass(frozen=True)
class Speedups:
    bf16: float
    int8: float  # with all else in `floats`; 0 where torch has no kernels

    @property
    def floats(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 >= _WORTHWHILE else torch.float32

    @property
    def int8_pays(self) -> bool:
        return self.int8 >= (_WORTHWHILE * self.bf16 if self.floats == torch.bfloat16 else _WORTHWHILE_OVER_FP32)

    def __str__(self) -> str:
        return f"this CPU multiplied {self.bf16:.1f} times as fast in bf16 as in fp32, and {self.int8:.1f} in int8"


def _in_floats(dtype: torch.dtype, x: Tensor, weight: Tensor) -> Callable[[], Tensor]:
    return partial(torch.mm, x.to(dtype), weight.to(dtype).T)


def _in_int8(dtype: torch.dtype, compiled: bool, x: Tensor, weight: Tensor) -> Callable[[], Tensor]:
    return partial(int8.int8_weight(weight, compiled).forward, x.to(dtype))


def _least_seconds(product: Product, rows: int, width: int) -> float:
    generator = torch.Generator().manual_seed(0)
    work = product(torch.rand(rows, width, generator=generator), torch.rand(width, width, generator=generator))
    times = []
    for _ in range(4):
        began = _clock()
        work()
        times.append(_clock() - began)
    return min(times)


@cache
def _fp32_seconds(rows: int, width: int) -> float:
    return _least_seconds(partial(_in_floats, torch.float32), rows, width)


def _speedup(product: Product) -> float:
    small = _fp32_seconds(128, 512) / _least_seconds(product, 128, 512)
    return small if small < _HOPELESS else _fp32_seconds(384, 2048) / _least_seconds(product, 384, 2048)


@contextmanager
def _one_thread() -> Iterator[None]:
    """So that a busy computer gives the same answer as an idle one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
@_one_thread()
def speedups() -> Speedups:
    """With the library's int8 product. It loads no compiler."""
    found = Speedups(bf16=_speedup(partial(_in_floats, torch.bfloat16)), int8=0)
    if int8_kernels.available():
        with suppress(RuntimeError):  # oneDNN may still lack a kernel for these shapes and types on this CPU
            found = replace(found, int8=_speedup(partial(_in_int8, found.floats, False)))
    return found


class _KernelGain(BaseModel):
    over_library: float


@_one_thread()
def _time_kernel() -> _KernelGain:
    library, own = (_least_seconds(partial(_in_int8, speedups().floats, each), 384, 2048) for each in (False, True))
    return _KernelGain(over_library=library / own)


@cache
def kernel_gain() -> float:
    """How many times as fast as the library's int8 product ours is, or 0 where either can't run.

    The first answer is kept, since near a tie two processes would otherwise play the same seed differently.
    """
    if not (kernels.instructions() and speedups().int8):
        return 0
    machine = "int8 kernel", platform.node(), kernels.instructions(), torch.__version__
    return (
        FactCache(kernels.kept_in().parent, lambda: None).get_or_make(_KernelGain, machine, _time_kernel).over_library
    )


def kernel_is_faster() -> bool:
    return kernel_gain() > 1


def at_full_width() -> Speedups:
    """With the faster of the two int8 products, for a model that is wide enough for ours."""
    return replace(speedups(), int8=speedups().int8 * max(1, kernel_gain()))


def in_int8(hardware: Hardware) -> Hardware:
    """A CPU takes the faster of the floating-point types for all that is not a frozen product."""
    if hardware.device.type != "cpu":
        return replace(hardware, int8=True)
    if not speedups().int8:
        raise SettingsError(
            "PyTorch has no int8 kernels for this CPU; use " + setting("precision", "auto") + ".", "precision"
        )
    return replace(hardware, dtype=speedups().floats, int8=True)


def for_sampling(hardware: Hardware, precision: str, width: int) -> Hardware:
    """auto goes no narrower than bf16 here, since int8 is only for a caller that checks its error."""
    if precision == "int8":
        return in_int8(hardware)
    if precision == "auto" and hardware.device.type == "cpu" and width >= NARROWEST_MODEL:
        return replace(hardware, dtype=speedups().floats)
    return hardware
