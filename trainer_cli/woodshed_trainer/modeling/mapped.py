"""Weights that are mapped from their files, and take memory only while their pages are in use."""

import ctypes
import mmap
import sys
from pathlib import Path
from weakref import WeakSet

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.weights.weight_files import REMEDY, weight_files

from ..runtime.shortage import out_of_memory

_MAPPED: "WeakSet[torch.UntypedStorage]" = WeakSet()


def read_weights(path: Path) -> dict[str, Tensor]:
    """Every tensor of `weight_files(path)`, mapped: only the pages that get used are read. Don't write to them."""
    weights: dict[str, Tensor] = {}
    for file in weight_files(path):
        try:
            weights |= load_file(file, backend="mmap")
        except (OSError, SafetensorError) as error:
            if out_of_memory(error):
                raise
            raise SettingsError(f"{file} is damaged or can't be read; {REMEDY}", "model") from None
    _MAPPED.update(tensor.untyped_storage() for tensor in weights.values())
    return weights


def let_go(tensor: Tensor) -> None:
    """Drop the pages of a mapped tensor that has been copied, or it would be resident twice. It stays readable."""
    if sys.platform == "linux" and (storage := tensor.untyped_storage()) in _MAPPED:
        first = -(-storage.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        size = max(0, storage.data_ptr() + storage.nbytes() - first) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(size), mmap.MADV_DONTNEED)
