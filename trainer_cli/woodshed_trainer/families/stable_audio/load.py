"""Filling a part with its weights, from either layout."""

from functools import partial

import torch
from torch import Tensor, nn

from ...modeling.frozen import fill
from ...modeling.mapped import read_weights
from ...runtime.hardware import Hardware
from . import keys
from .layout import Layout
from .model import Network, empty_model

LOWERED = {"stored": None, "bf16": torch.bfloat16, "fp16": torch.float16}
_VAE = "pretransform.model."


def _network_weights(layout: Layout) -> dict[str, Tensor]:
    """Mapped, under the names that they have in memory."""
    stored = read_weights(layout.weights("transformer"))
    if layout.official:
        named = {keys.network_name(key): weight for key, weight in stored.items() if not key.startswith(_VAE)}
    else:
        duration = read_weights(layout.weights("duration_embedder"))
        named = {f"transformer.{key}": weight for key, weight in stored.items()}
        named |= {key.replace("linear.", "duration."): weight for key, weight in duration.items()}
    return {name: weight for name, weight in named.items() if keys.is_loaded(name)}


def _in_official_order(layout: Layout, name: str, weight: Tensor) -> Tensor:
    """The transformer keeps its differential rows so, and an adapter's tensors are then those of its file."""
    return weight if layout.official else keys.reordered(name, weight, keys.TO_OFFICIAL)


def stored_precision(layout: Layout) -> torch.dtype:
    return max(_network_weights(layout).values(), key=torch.numel).dtype


def layer_weights(layout: Layout) -> dict[str, Tensor]:
    """As stored, by the names that adapters use."""
    named = _network_weights(layout).items()
    return {keys.layer_name(keys.network_key(name)): _in_official_order(layout, name, w) for name, w in named}


def load_network(layout: Layout, hardware: Hardware, storage: torch.dtype | None = None) -> Network:
    network = empty_model(layout)
    transform = partial(_in_official_order, layout)
    blocks = network.transformer.transformer_blocks
    fill(network, _network_weights(layout), hardware, transform=transform, storage=storage, blocks=blocks)
    return network


def fill_vae(model: nn.Module, without: str, layout: Layout, hardware: Hardware, storage: torch.dtype | None) -> None:
    """`model` lacks its encoder or its decoder, which `without` names."""

    def rename(key: str) -> str | None:
        name = keys.vae_name(key) if layout.official else key
        own = key.startswith(_VAE) or not layout.official
        return name if own and keys.is_loaded(name) and not name.startswith(f"{without}.") else None

    def transform(name: str, weight: Tensor) -> Tensor:
        return keys.reordered(name, weight, keys.TO_DIFFUSERS) if layout.official else weight

    fill(model, layout.weights("vae"), hardware, rename=rename, transform=transform, storage=storage)
