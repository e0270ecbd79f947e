"""A part's weights under the names that it has in memory, from either layout."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from ...frozen import read_weights, weight_files
from . import keys
from .layout import Layout

LOWERED = {"stored": None, "bf16": torch.bfloat16, "fp16": torch.float16}


def _read(path: Path, wanted: Callable[[str], bool], storage: torch.dtype | None) -> Iterator[tuple[str, Tensor]]:
    weights = read_weights(path)
    for file in weight_files(path):
        with safe_open(file, "pt") as opened:
            names = [key for key in opened.keys() if wanted(key) and keys.is_loaded(key)]  # noqa: SIM118
        for key in names:
            weight = weights[key]
            if storage and weight.ndim == 2 and key.endswith(".weight") and weight.itemsize > 2:
                # Through a mapping of its own, whose pages leave memory as soon as they have been rounded.
                with safe_open(file, "pt") as opened:
                    weight = opened.get_tensor(key).to(storage)
            yield key, weight


def network_weights(layout: Layout, storage: torch.dtype | None = None) -> dict[str, Tensor]:
    """Differential rows come in the official order, so that an adapter's tensors are those of its file."""
    if layout.official:
        found = _read(layout.weights("transformer"), lambda key: not key.startswith("pretransform.model."), storage)
        return {keys.network_name(key): weight for key, weight in found}
    transformer, duration = (
        _read(layout.weights(part), bool, storage) for part in ("transformer", "duration_embedder")
    )
    return {f"transformer.{key}": keys.reordered(key, weight, keys.TO_OFFICIAL) for key, weight in transformer} | {
        key.replace("linear.", "duration."): weight for key, weight in duration
    }


def autoencoder_weights(layout: Layout, without: str, storage: torch.dtype | None = None) -> dict[str, Tensor]:
    """All but the encoder or the decoder, with differential rows in diffusers' order."""
    prefix = "pretransform.model." if layout.official else ""
    found = _read(
        layout.weights("vae"), lambda key: key.startswith(prefix) and not key.startswith(prefix + without), storage
    )
    if not layout.official:
        return dict(found)
    return {keys.autoencoder_name(key): keys.reordered(key, weight, keys.TO_DIFFUSERS) for key, weight in found}
