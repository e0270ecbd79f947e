"""Which device, precision and thread count to use, and how much memory there is."""

import math
import os
import re
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil
import torch

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting

from . import heap, nvidia
from .floats import Floats

FLOATS: dict[Floats, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CARDS = ("cuda", "xpu")  # the kinds with memory of their own, which torch manages through the same calls

_CGROUP = Path("/sys/fs/cgroup")
_HEADROOM = 0.1  # of a GPU's memory, for the desktop and the driver; on Windows a full card spills over and crawls
_MOST_HEADROOM = 2 * 2**30
_MPS_PLANNED = 0.75  # of Metal's limit; the allocator takes heaps of 1 GiB, whose empty parts count against it
_MPS_LOW_WATERMARK = 0.7  # of that limit, past which it frees what it has cached and takes small heaps
_FAULTY_FP16 = re.compile(r"\bGTX 16\d\d")  # their products in fp16 can come out as NaN
_mps_peak = 0  # torch.mps keeps no peak of its own


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the floating-point arithmetic; trained weights are always float32
    int8: bool = False  # whether the blocks' frozen weights are in int8
    encoding: torch.dtype = torch.float32  # of ACE-Step's VAE encoder, which runs outside autocast

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else self.float_precision

    @property
    def int8_products(self) -> bool:
        """A CPU multiplies in int8, for speed."""
        return self.int8 and self.device.type == "cpu"

    @property
    def int8_storage(self) -> bool:
        """A GPU holds the weights in int8, for memory, and multiplies in floats."""
        return self.int8 and self.device.type != "cpu"

    @property
    def float_precision(self) -> Floats:
        return next(name for name, dtype in FLOATS.items() if dtype == self.dtype)

    @property
    def is_card(self) -> bool:
        return self.device.type in CARDS

    def without_fp16(self) -> "Hardware":
        """For work that nothing would do again if it overflowed, such as what goes into the cache."""
        return replace(self, dtype=torch.float32) if self.dtype == torch.float16 else self

    def autocast(self) -> AbstractContextManager[object]:
        narrow = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if narrow else torch.bfloat16, enabled=narrow)

    def put(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy to the device. From pinned memory the copy overlaps the work before it, with no wait."""
        if self.device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.get_device_module(self.device).synchronize()
        if self.device.type == "mps":
            _note_mps_peak()

    def free_memory(self) -> int:
        """What this process may grow to: what it holds now and what is unused, less a GPU's headroom."""
        if self.is_card:
            calls = torch.get_device_module(self.device)
            unused, total = calls.mem_get_info(self.device)
            by_driver = nvidia.unused_memory()
            if by_driver:  # on Windows, CUDA's own figure leaves out what other programs hold
                unused = min(unused, by_driver.get(str(calls.get_device_properties(self.device).uuid), unused))
            headroom = min(int(_HEADROOM * total), _MOST_HEADROOM)
            return max(0, unused + calls.memory_reserved(self.device) - headroom)
        free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
        if self.device.type == "mps":
            limit = min(free + torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory())
            return int(_MPS_PLANNED * limit)
        return min([free, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")])

    def cap_memory(self, budget: int) -> None:
        """Have a GPU's allocator refuse what is past both the budget and the free memory, and not swap."""
        if self.is_card:
            calls = torch.get_device_module(self.device)
            share = max(budget, self.free_memory()) / calls.mem_get_info(self.device)[1]
            calls.set_per_process_memory_fraction(min(1.0, share), self.device)
        elif self.device.type == "mps":  # by default it allows 1.7 times Metal's limit, and 2 at most
            share = budget / _MPS_PLANNED / torch.mps.recommended_max_memory()
            torch.mps.set_per_process_memory_fraction(min(2.0, max(1.0, share)))

    def peak_memory(self) -> int:
        if self.is_card:
            return torch.get_device_module(self.device).max_memory_reserved(self.device)
        if self.device.type == "mps":
            return _note_mps_peak()
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        if sys.platform == "linux":  # ru_maxrss would start from the peak of the process that forked this one
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


CPU = Hardware(torch.device("cpu"), torch.float32)
META = Hardware(torch.device("meta"), torch.float32)  # loading onto this checks names and shapes, and reads no more


def _note_mps_peak() -> int:
    """The allocator keeps what a pass has freed, so a look after each step sees its height."""
    global _mps_peak
    _mps_peak = max(_mps_peak, torch.mps.driver_allocated_memory())
    return _mps_peak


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
    if device.type in CARDS:
        return torch.get_device_module(device).is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return not re.search(r"\bM[12]\b", torch.backends.mps.get_name())
    return torch.cpu._is_amx_tile_supported()


@cache
def fault(device: torch.device) -> str | None:
    """Why the device can't compute. torch lists a card even when it has no kernels for it."""
    try:
        ones = torch.ones(8, 8, device=device)
        total = (ones @ ones).sum().item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None if total == 512 else "a small product came out wrong"


def _gpu(name: str) -> torch.device | None:
    device = torch.device(name)
    calls = torch.get_device_module(device)
    if device.type in CARDS and device.index is None:
        device = torch.device(device.type, int(os.environ.get("LOCAL_RANK", 0)))
    return device if calls.is_available() and (device.index or 0) < calls.device_count() else None


def _gpus() -> list[torch.device]:
    """This process's own of each kind, the likeliest to be fast first."""
    return [device for kind in (*CARDS, "mps") if (device := _gpu(kind))]


def _device(name: str) -> torch.device:
    if name == "auto":
        return next((device for device in _gpus() if not fault(device)), CPU.device)
    device = CPU.device if name == "cpu" else _gpu(name)
    if device and not fault(device):
        return device
    cause = f" ({fault(device)})" if device else ""
    advice = nvidia.unused_card() if name.startswith("cuda") and (device or not _gpus()) else None
    message = f"This machine has no usable {name} device{cause}; use " + setting("device", "auto") + f". {advice or ''}"
    raise SettingsError(message.strip(), "device")


def unused_gpu() -> str | None:
    """For when `auto` has come to the CPU: why a GPU that is here was passed over, and what to do."""
    faults = [f"The {device} device failed a trial ({fault(device)})." for device in _gpus() if fault(device)]
    advice = nvidia.unused_card() or ("The CPU is used; check its driver and PyTorch's build." if faults else "")
    return " ".join([*faults, advice]) or None


def _gpu_floats(device: torch.device) -> torch.dtype:
    if native_bf16(device):
        return torch.bfloat16
    name = torch.get_device_module(device).get_device_properties(device).name if device.type in CARDS else ""
    return torch.float32 if _FAULTY_FP16.search(name) else torch.float16


def choose(device: str = "auto", precision: str = "auto") -> Hardware:
    # A Mac's allocator reads this once, at its first use. Its own value lies above our cap, so it would never free.
    os.environ.setdefault("PYTORCH_MPS_LOW_WATERMARK_RATIO", str(_MPS_LOW_WATERMARK))
    chosen = _device(device)
    if chosen.type in CARDS:
        torch.get_device_module(chosen).set_device(chosen)
    if chosen.type != "cpu" and precision in ("auto", "mixed", "int8"):
        return Hardware(chosen, _gpu_floats(chosen))
    if precision == "auto":
        return Hardware(chosen, torch.bfloat16 if native_bf16(chosen) else torch.float32)
    return Hardware(chosen, next((dtype for name, dtype in FLOATS.items() if name == precision), torch.float32))


def tune_process(threads: int | None = None) -> None:
    """Set the thread count, and stop glibc from handing each freed tensor back to the kernel."""
    if threads or "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(threads or usable_cores())
    heap.keep_freed_blocks()


def release_memory() -> None:
    """Give freed memory back to the system, between phases that use it differently."""
    heap.release_freed_blocks()
    for calls in map(torch.get_device_module, CARDS):
        if calls.is_initialized():
            calls.empty_cache()
    if torch.backends.mps.is_available():
        _note_mps_peak()
        torch.mps.empty_cache()
