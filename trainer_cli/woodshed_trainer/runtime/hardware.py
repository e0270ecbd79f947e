"""Which device, precision and thread count to use, and how much memory there is."""

import ctypes
import math
import os
import sys
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
import torch

from woodshed_schemas.errors import SettingsError

_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the floating-point arithmetic; trained weights are always float32
    int8: bool = False  # whether the blocks' frozen products are in int8 instead
    encoding: torch.dtype = torch.float32  # of ACE-Step's VAE encoder, which runs outside autocast

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else self.float_precision

    @property
    def float_precision(self) -> Literal["fp32", "bf16"]:
        return "bf16" if self.dtype == torch.bfloat16 else "fp32"

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def put(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy to the device. From pinned memory the copy overlaps the work before it, with no wait."""
        if self.device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize()

    def free_memory(self) -> int:
        """What this process may grow to: what it holds now, and what is unused."""
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0] + torch.cuda.memory_reserved(self.device)
        free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
        return min([free, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")])

    def peak_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_reserved(self.device)
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        if sys.platform == "linux":  # ru_maxrss would start from the peak of the process that forked this one
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


CPU = Hardware(torch.device("cpu"), torch.float32)
META = Hardware(torch.device("meta"), torch.float32)  # loading onto this checks names and shapes, and reads no more


def _cgroup(name: str) -> list[int]:
    """The numbers in a container's limit file; none if there is no limit."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []


def usable_cores() -> int:
    """Physical cores, within the affinity mask and the container's quota, which torch does not look at."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is over ten times slower than fp32, so merely running it is not enough."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_amx_tile_supported()


def choose(device: str = "auto", precision: str = "auto") -> Hardware:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    chosen = torch.device(next(kind for kind in present if present[kind]) if device == "auto" else device)
    if chosen.type == "cuda" and chosen.index is None:
        chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if not present[chosen.type] or (chosen.type == "cuda" and chosen.index >= torch.cuda.device_count()):
        raise SettingsError(f"This machine has no usable {device} device; leave device on auto.", "device")
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    if_native = precision == "auto" or (precision == "mixed" and chosen.type != "cpu")
    bf16 = precision == "bf16" or (if_native and native_bf16(chosen))
    return Hardware(chosen, torch.bfloat16 if bf16 else torch.float32)


def tune_process(threads: int | None = None) -> None:
    """Set the thread count, and stop glibc from handing each freed tensor back to the kernel."""
    if threads or "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(threads or usable_cores())
    # Large blocks are otherwise mapped afresh, and every page of every activation then costs a fault.
    trim_threshold, mmap_max = -1, -4
    _glibc("mallopt", mmap_max, 0)
    _glibc("mallopt", trim_threshold, 2**31 - 1)


def release_memory() -> None:
    """Give freed memory back to the system, between phases that use it differently."""
    _glibc("malloc_trim", 0)
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def _glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            getattr(ctypes.CDLL(None), function)(*arguments)
