"""Weights that are mapped from their files, and take memory only while their pages are in use."""

import ctypes
import mmap
import sys
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.weight_files import REMEDY, weight_files

from ..runtime.shortage import out_of_memory

_MAPPED: "WeakKeyDictionary[torch.UntypedStorage, tuple[Path, str]]" = WeakKeyDictionary()  # its file, and a key in it
_ROWS_AT_ONCE = 64


def read_weights(path: Path) -> dict[str, Tensor]:
    """Every tensor of `weight_files(path)`, mapped: only the pages that get used are read. Don't write to them."""
    weights: dict[str, Tensor] = {}
    for file in weight_files(path):
        try:
            own = load_file(file, backend="mmap")
        except (OSError, SafetensorError) as error:
            if out_of_memory(error):
                raise
            raise SettingsError(f"{file} is damaged or can't be read; {REMEDY}", "model") from None
        _MAPPED.update({tensor.untyped_storage(): (file, key) for key, tensor in own.items()})
        weights |= own
    return weights


class Origin(NamedTuple):
    file: Path
    place: str  # which tells it from any other view of that file


def origin(tensor: Tensor) -> Origin | None:
    """None unless the tensor is mapped."""
    if tensor.untyped_storage() not in _MAPPED:
        return None
    file, key = _MAPPED[tensor.untyped_storage()]
    return Origin(file, f"{key} {tensor.storage_offset()} {tensor.dtype} {tuple(tensor.shape)} {tensor.stride()}")


def read_rows(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, a few at a time: the system may map in megabytes around each row."""
    parts = []
    for some in indices.flatten().split(_ROWS_AT_ONCE):
        parts.append(functional.embedding(some, table))
        release_pages(table)
    return torch.cat(parts).view(*indices.shape, table.shape[1])


def release_pages(tensor: Tensor) -> None:
    """Drop the pages of a mapped tensor, or of some rows of one, once they are copied or used. It stays readable."""
    if sys.platform == "linux" and (storage := tensor.untyped_storage()) in _MAPPED:
        first = -(-tensor.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        end = min(tensor.data_ptr() + tensor.nbytes, storage.data_ptr() + storage.nbytes())
        size = max(0, end - first) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(size), mmap.MADV_DONTNEED)
