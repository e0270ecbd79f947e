"""CPU kernels, compiled by numba. This file does not load it: import a kernel's module only where it is used."""

import platform
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import torch

from ...storage.cache_folder import KERNELS, cache_folder

Instructions = Literal["avx2", "avx512 vnni"]

NARROWEST_MODEL = 512  # in a narrower model, neither rounding the inputs nor loading a compiler pays
_FEWEST_CHANNELS = 1024  # which even the widest layer of a miniature lacks
FEW_ROWS_STEP = 32  # inputs at once
_FEWEST_NUMBERS = 2**16  # that repay a launch

_cache: Path | None = None


@cache
def instructions() -> Instructions | None:
    """The widest that kernels may use here, or None. ATEN_CPU_CAPABILITY caps them as it does torch."""
    capability = torch.backends.cpu.get_cpu_capability()
    if platform.machine().lower() not in ("x86_64", "amd64") or not find_spec("numba"):
        return None
    if capability == "AVX512" and torch.cpu._is_vnni_supported():
        return "avx512 vnni"
    return "avx2" if capability in ("AVX2", "AVX512") else None


def suit(x: torch.Tensor, channels: int) -> bool:
    """Whether a step on `x`, which has so many channels for each token, goes to a kernel."""
    plain = type(x) is torch.Tensor and x.is_cpu and x.dtype in (torch.float32, torch.bfloat16)
    return plain and channels >= _FEWEST_CHANNELS and x.numel() >= _FEWEST_NUMBERS and instructions() is not None


def takes_stored(weight: torch.Tensor) -> bool:
    """Whether the kernel for one or two rows reads this weight as it lies."""
    plain = weight.dtype == torch.bfloat16 and weight.is_contiguous() and weight.shape[1] % FEW_ROWS_STEP == 0
    return plain and suit(weight.detach(), weight.shape[1])


def keep_in(folder: Path | None) -> None:
    """Name the cache in which compiled kernels are kept, before the first is imported. None is the usual one."""
    global _cache
    _cache = folder


def kept_in() -> Path:
    return cache_folder(_cache) / KERNELS
