"""The frozen singular vectors between which an -xs adapter trains its small core."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from woodshed_schemas.errors import SettingsError

from ..storage.cache import Advance, Cache, Task
from .kinds import BASES, Tensors, sides
from .layer import Layer


def singular_vectors(weight: Tensor, rank: int) -> Tensors:
    """The leading U and V, each pair signed so that U's largest entry is positive. Past the weight's rank, zeros.

    A full float32 SVD on the CPU, as in Stable Audio's loader: it recomputes them, and must find the same.
    """
    u, _, vh = torch.linalg.svd(weight.detach().cpu().flatten(1).float(), full_matrices=False)
    u = u[:, :rank]
    v = vh[:rank].T
    signs = u.gather(0, u.abs().argmax(0, keepdim=True)).sign()
    return {name: functional.pad(side * signs, (0, rank - u.shape[1])) for name, side in (("U", u), ("V", v))}


def random_bases(layers: Mapping[str, Layer], rank: int) -> dict[str, Tensors]:
    """Of the right shapes and sizes, for timing."""
    return {
        name: {
            key: torch.randn(side, rank) / side**0.5 for key, side in zip(BASES, sides(layer.weight.shape), strict=True)
        }
        for name, layer in layers.items()
    }


def leading_bases(
    weights: Mapping[str, Tensor],
    rank: int,
    cache: Cache | None = None,
    given: Mapping[str, Mapping[str, Tensor]] | None = None,
) -> dict[str, Tensors]:
    """U and V for each weight: cut from `given` (a bases file) where that has the name, else computed.

    Pass the weights as stored, which `frozen.fill` returns, so that a lowered precision does not move the bases.
    A large layer takes seconds, so with a `cache` each is computed once, with progress and a stop honoured.
    """
    found = {name: _cut(name, given[name], w, rank) for name, w in weights.items() if given and name in given}
    rest = {name: weight for name, weight in weights.items() if name not in found}
    if cache is None:
        return found | {name: singular_vectors(weight, rank) for name, weight in rest.items()}

    def compute(weight: Tensor, advance: Advance) -> Tensors:
        return singular_vectors(weight, rank)

    tasks = {}
    for name, weight in rest.items():
        cache.watch.check()
        digest = hashlib.sha256(weight.detach().cpu().contiguous().view(torch.uint8).numpy().data).hexdigest()
        entry = cache.entry("bases", digest, weight.shape, str(weight.dtype), rank)
        tasks[name] = Task(entry, f"the singular vectors of {name}")
    cache.fill({task: rest[name] for name, task in tasks.items()}, lambda: compute)
    return found | {name: {key: task.entry.read(key) for key in BASES} for name, task in tasks.items()}


def _cut(name: str, pair: Mapping[str, Tensor], weight: Tensor, rank: int) -> Tensors:
    for key, side in zip(BASES, sides(weight.shape), strict=True):
        if key not in pair or pair[key].ndim != 2 or pair[key][:, :rank].shape != (side, rank):
            raise SettingsError(
                f"The model's SVD bases have no {key} of {side} by {rank} for {name}; lower the rank, or remove them.",
                "rank",
            )
    return {key: pair[key][:, :rank].float() for key in BASES}
