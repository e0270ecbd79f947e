import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is tuned")

# Each round frees one tensor, and keeps another and some small objects, as a forward pass does.
PROGRAM = """
import ctypes, sys, torch
from woodshed_trainer.runtime import heap

heap.keep_freed_blocks()
if sys.argv[1:]:
    heap.pad_small_bins()
malloc = ctypes.CDLL(None).malloc
kept = []
for _ in range(100):
    passing = torch.empty(2**20)
    kept.append(torch.empty(2**20))
    for size in 50 * [24, 40]:
        malloc(size)
    del passing
addresses = [tensor.data_ptr() for tensor in kept]
print((max(addresses) - min(addresses)) / sum(tensor.nbytes for tensor in kept))
"""

# Prints the heap's growth in GiB once 3 GiB are freed, and once they are released. No page of them is touched.
FREEING = """
import ctypes
from woodshed_trainer.runtime import heap

glibc = ctypes.CDLL(None)
glibc.malloc.restype = glibc.sbrk.restype = ctypes.c_void_p
heap.keep_freed_blocks()
start = glibc.sbrk(0)
glibc.free(ctypes.c_void_p(glibc.malloc(ctypes.c_size_t(3 * 2**30))))
freed = glibc.sbrk(0)
heap.release_freed_blocks()
print(round((freed - start) / 2**30), round((glibc.sbrk(0) - start) / 2**30))
"""


def spread(*arguments):
    as_in_a_run = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], env=as_in_a_run))


@pytest.mark.slow
def test_a_freed_tensor_is_reused_although_small_objects_outlive_it():
    assert spread("with slivers") < 1.1


def test_gigabytes_of_freed_activations_are_kept_for_the_next_pass_until_released():
    assert subprocess.check_output([sys.executable, "-c", FREEING], text=True).split() == ["3", "0"]
