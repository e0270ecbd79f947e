"""An adapter's tensors as each program wants them. Scale is folded into them, since two of the three lose it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from woodshed_schemas.models.adapters import FILLER

from ...adapters import Adapter, Tensors
from ...adapters.comfyui import needs_weight, whole_change, with_lengths
from .peft_layout import diffusers_name, peft_keys

Folded = dict[str, Tensors]  # by official layer name, at a scale of 1
BaseWeight = Callable[[str], Tensor]


def folded(adapter: Adapter) -> Tensors:
    """A LoKr stays one. All else becomes B and A, with any magnitudes."""
    own = adapter.tensors()
    if "lokr_w1" in own:
        return own | {"lokr_w1": adapter.scale * own["lokr_w1"]}
    return _as_lora(adapter)


def _as_lora(adapter: Adapter) -> Tensors:
    up, down = adapter.factors()
    return {"lora_A": down, "lora_B": up} | {key: t for key, t in adapter.tensors().items() if "magnitude" in key}


def for_peft(name: str, adapter: Adapter, weight: BaseWeight) -> Tensors:
    """PEFT has no column magnitudes. Rescaling a column changes all of W, so no lower rank would be exact."""
    return whole_change(adapter.change(weight(name))) if "magnitude_c" in adapter.tensors() else folded(adapter)


def lacks_filler(layers: Folded) -> bool:
    """Diffusers takes official keys only if one names q_proj or k_proj."""
    is_lora = "lora_A" in next(iter(layers.values()))
    return is_lora and not any(name.endswith(("q_proj", "k_proj")) for name in layers)


def with_filler(layers: Folded, weight: BaseWeight) -> Folded:
    """With a layer that changes nothing, if diffusers needs one."""
    if not lacks_filler(layers):
        return layers
    first = next(iter(layers.values()))
    base = weight(FILLER).float()
    rank = len(first["lora_A"])
    filler = {"lora_A": torch.zeros(rank, base.shape[1]), "lora_B": torch.zeros(len(base), rank)}
    return layers | {FILLER: filler | ({"magnitude_r": base.norm(dim=1)} if "magnitude_r" in first else {})}


def lycoris_name(name: str) -> str:
    return "lycoris_" + name.replace(".", "_")


def lycoris_keys(layers: Folded, rank: int) -> Tensors:
    scaled = {name: own | {"alpha": torch.tensor(float(rank))} for name, own in layers.items()}
    return peft_keys(scaled, lycoris_name)


def lycoris_config(layers: Mapping[str, Any], rank: int, lokr_factor: int) -> dict[str, Any]:
    """The official app's `lokr_config`, from which it builds the layers that it then fills."""
    unused = ("decompose_both", "use_tucker", "use_scalar", "weight_decompose", "full_matrix", "bypass_mode", "rs_lora")
    return {
        "linear_dim": rank,
        "linear_alpha": rank,
        "factor": lokr_factor,
        "target_modules": sorted({name.rpartition(".")[2] for name in layers}),
        **dict.fromkeys((*unused, "unbalanced_factorization"), False),
    }


def diffusers_keys(name: str, adapter: Adapter, weight: BaseWeight) -> Tensors:
    """Its ACE-Step pipeline refuses LoKr, but kron(w1, B A) is kron(w1, B) kron(I, A): a LoRA of higher rank."""
    own = _as_lora(adapter) if "lokr_w1" in adapter.tensors() else for_peft(name, adapter, weight)
    return peft_keys({name: own}, diffusers_name)


def comfyui_keys(name: str, adapter: Adapter, weight: BaseWeight, *, compact: bool) -> Tensors:
    own = with_lengths(adapter, weight(name), compact=compact) if needs_weight(adapter) else folded(adapter)
    return peft_keys({name: own})
