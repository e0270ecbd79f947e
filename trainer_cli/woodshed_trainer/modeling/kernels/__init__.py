"""CPU kernels, compiled by numba. This file does not load it: import a kernel's module only where it is used."""

import platform
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import torch

from ...storage.cache_folder import KERNELS, cache_folder

Instructions = Literal["avx2", "avx512 vnni"]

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


def keep_in(folder: Path | None) -> None:
    """Name the cache in which compiled kernels are kept, before the first is imported. None is the usual one."""
    global _cache
    _cache = folder


def kept_in() -> Path:
    return cache_folder(_cache) / KERNELS
