"""The sum of several low-rank adapters, as one: s₁ B₁ A₁ + s₂ B₂ A₂ = [s₁ B₁, s₂ B₂] [A₁; A₂]."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from woodshed_schemas.errors import SettingsError

from .comfyui import needs_weight
from .layer import Adapter


@torch.no_grad()
def summed(terms: Sequence[tuple[Mapping[str, Adapter], float]]) -> dict[str, Adapter]:
    """From each adapter's layers and its strength. Every layer gets the same rank, which all programs can load."""
    factors: dict[str, list[tuple[Tensor, Tensor]]] = {}
    for modules, strength in terms:
        for name, module in modules.items():
            if needs_weight(module):  # which a header would have told, but a pickle has none
                problem = f"One of these is a DoRA, whose trained lengths rescale the whole of {name}"
                raise SettingsError(f"{problem}, so it can't be blended exactly; use a LoRA.", "adapters")
            up, down = module.factors()
            factors.setdefault(name, []).append((strength * up, down))
    rank = max(sum(len(down) for _, down in pairs) for pairs in factors.values())
    return {name: _joined(name, pairs, rank) for name, pairs in factors.items()}


def rank_of(modules: Mapping[str, Adapter]) -> int:
    """Of a sum."""
    return len(next(iter(modules.values())).tensors()["lora_A"])


def _joined(name: str, pairs: Sequence[tuple[Tensor, Tensor]], rank: int) -> Adapter:
    if len({(len(up), down.shape[1]) for up, down in pairs}) > 1:
        problem = f"These adapters are for models of different sizes, as {name} shows"
        raise SettingsError(f"{problem}; blend those of one size.", "adapters")
    ups, downs = zip(*pairs, strict=True)
    spare = rank - sum(map(len, downs))
    width = downs[0].shape[1]
    # Spare rows of A are random, as in a new adapter, so that they can still learn. Their columns of B are zero.
    unused = torch.randn(spare, width, generator=torch.Generator().manual_seed(0)) / (3 * width) ** 0.5
    return Adapter({"lora_A": torch.cat([*downs, unused]), "lora_B": functional.pad(torch.cat(ups, 1), (0, spare))}, 1)
