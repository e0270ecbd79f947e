"""How every kernel is compiled, kept and given tensors.

@kernel(parallel=True)
def double(x, out):
    for i in prange(len(x)):
        out[i] = narrowed(2 * widened(x[i]), out)

launch(double, x, out)  # tensors of float32 or bfloat16
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba import types
from numba.extending import overload
from torch import Tensor

from . import instructions, kept_in

# Everything but the promise that values are finite: a step that is not must still be seen, and skipped.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def _configure() -> None:
    # numba notices a change only in a kernel's own file, and these share code.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    capability = torch.backends.cpu.get_cpu_capability()
    version = hashlib.sha256(sources + f"{capability} {instructions()}".encode()).hexdigest()[:32]
    numba.config.CACHE_DIR = str(kept_in() / version)
    # On Linux this is the very OpenMP that torch has loaded, so both use one pool of threads.
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    if capability == "AVX2":
        numba.config.CPU_NAME = "x86-64-v3"
        numba.config.CPU_FEATURES = ""


_configure()


def kernel(*, parallel: bool = False) -> Callable[[Callable[..., Any]], Any]:
    return numba.njit(parallel=parallel, fastmath=_FAST_MATH, error_model="numpy", nogil=True, cache=True)


def as_array(tensor: Tensor) -> np.ndarray:
    """A view. numpy has no bfloat16, so that is shown as its bits."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def share_threads() -> None:
    """Have this thread's kernels run on as many threads as torch uses."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # numba's first launch resets the pool that the two share
        torch.set_num_threads(threads)


def launch(function: Any, *arguments: Any) -> Any:
    """Call a kernel, which sees tensors as arrays."""
    share_threads()
    return function(*(as_array(each) if isinstance(each, Tensor) else each for each in arguments))


def widened(value: Any) -> Any:
    """Within a kernel: an element of a float32 or bfloat16 array, as a float32."""
    raise NotImplementedError


@overload(widened)
def _widened(value: Any) -> Any:
    def from_bfloat16(value: Any) -> Any:
        return np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)

    def as_it_is(value: Any) -> Any:
        return value

    return from_bfloat16 if value == types.uint16 else as_it_is


def narrowed(value: Any, array: Any) -> Any:
    """Within a kernel: a number as an element of `array`. A bfloat16 is rounded to the nearest, and ties to even."""
    raise NotImplementedError


@overload(narrowed)
def _narrowed(value: Any, array: Any) -> Any:
    def to_bfloat16(value: Any, array: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        odd = np.uint32(bits >> np.uint32(16)) & np.uint32(1)
        return np.uint16(np.uint32(bits + np.uint32(0x7FFF) + odd) >> np.uint32(16))

    def to_float32(value: Any, array: Any) -> Any:
        return np.float32(value)

    return to_bfloat16 if array.dtype == types.uint16 else to_float32
