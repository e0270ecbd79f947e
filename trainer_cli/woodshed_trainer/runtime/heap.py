"""Making glibc's heap suit large tensors. With another C library, none of this does anything."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD = -1
_MMAP_MAX = -4
_NEVER = -1  # the largest threshold that can be given is 2 GiB, and a backward pass frees more
_SLIVER_SIZES = (24, 40, 56, 72)  # bytes: all that aligning a tensor to 64 can leave before it
_SPARE_SLIVERS = 2**15  # of each size, which is more than a forward pass holds


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_blocks() -> None:
    """Large blocks are otherwise mapped afresh, and every page of every activation then costs a fault."""
    glibc = _glibc()
    if glibc:
        glibc.mallopt(_MMAP_MAX, 0)
        glibc.mallopt(_TRIM_THRESHOLD, _NEVER)


def release_freed_blocks() -> None:
    glibc = _glibc()
    if glibc:
        glibc.malloc_trim(0)


@cache
def pad_small_bins() -> None:
    """Give small objects somewhere else to go than the sliver before each aligned tensor.

    A freed tensor has room for the next of its size only together with its slivers. Autograd's graph would settle in
    those, and a forward pass would leave up to a third of its memory in holes. glibc uses the oldest free sliver first.
    """
    glibc = _glibc()
    if not glibc:
        return
    glibc.malloc.restype = ctypes.c_void_p
    slivers = [glibc.malloc(size) for size in _SLIVER_SIZES for _ in range(2 * _SPARE_SLIVERS)]
    for sliver in slivers[::2]:  # the others stay, so that these don't merge
        glibc.free(ctypes.c_void_p(sliver))
