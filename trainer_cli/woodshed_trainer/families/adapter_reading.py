"""Reading an adapter in the keys of PEFT, diffusers, LyCORIS or ComfyUI. What can't be played exactly is refused."""

import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.adapter_header import (
    Described,
    adapter_refusal,
    check_keys,
    damaged_adapter,
    stated_alpha,
)
from woodshed_schemas.models.adapter_keys import split_key

from ..adapters import Adapter, Tensors, fits
from ..adapters.comfyui import assembled, comfyui_gain

_UNREADABLE = (OSError, SafetensorError, RuntimeError, EOFError, pickle.UnpicklingError)
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class AdapterFile:
    described: Described
    tensors: Tensors  # in float32
    argument: str  # the setting that named it
    model: str  # what it should be for, in words

    @classmethod
    def read(cls, described: Described, argument: str, model: str) -> "AdapterFile":
        file = described.file
        try:
            stored: Any = torch.load(file, "cpu", weights_only=True) if described.is_pickle else load_file(file)
            tensors = {str(key): tensor.float() for key, tensor in stored.get("state_dict", stored).items()}
        except _UNREADABLE + _MISSHAPEN:
            raise damaged_adapter(file, argument) from None
        return cls(described, tensors, argument, model)

    def refusal(self, problem: str, remedy: str = "") -> SettingsError:
        remedy = remedy or f"use one made for this {self.model} model"
        return adapter_refusal(self.described.file, self.argument, problem, remedy)


@torch.no_grad()
def read_layers(
    file: AdapterFile, spellings: Callable[[str], Sequence[str]], weights: Mapping[str, torch.Tensor] | None
) -> dict[str, Adapter]:
    """The adapter of each layer, by official name. With the model's `weights` by that name, it must fit them.

    `spellings` gives the names of the layer that a key begins with, the official one first.
    """
    config = file.described.config
    is_our_comfyui_file = file.described.notes.get("for") == "comfyui"
    check_keys(file.described.file, file.tensors, file.argument)
    grouped: dict[Sequence[str], Tensors] = defaultdict(dict)
    for key, tensor in file.tensors.items():
        found = split_key(key)
        assert found
        layer, part = found
        names = tuple(spellings(layer))
        if weights is not None and names[0] not in weights:
            raise file.refusal(f"is for a layer that this model lacks, {names[0][:200]}")
        if part in grouped[names]:
            raise file.refusal(f"holds several adapters for {names[0][:200]}", "save each in a file of its own")
        grouped[names][part] = tensor
    if not grouped:
        raise file.refusal("is empty")
    modules = {}
    for layer_names, own in grouped.items():
        name = layer_names[0]
        if not all(tensor.isfinite().all() for tensor in own.values()):
            raise file.refusal(f"has values that are not finite in {name}", "use an earlier one")
        try:
            modules[name] = _adapter(layer_names, own, config)
        except (LookupError, TypeError, ValueError, RuntimeError, ZeroDivisionError, re.error):
            raise file.refusal(f"is incomplete or misshapen at {name}") from None
        if weights is None:
            continue
        if not fits(modules[name].tensors(), weights[name].shape):
            raise file.refusal(f"has the wrong shape for {name}, or lacks a part of it")
        if is_our_comfyui_file and "dora_scale" in own:
            modules[name].tensors()["magnitude_r"].data /= comfyui_gain(modules[name], weights[name])
    return modules


def _adapter(spellings: Sequence[str], own: Tensors, config: Mapping[str, Any]) -> Adapter:
    own = dict(own)
    thin = own.get("lora_A", own.get("lokr_w2_b", own.get("lokr_w1_b")))
    if "alpha" in own:  # LyCORIS, which leaves two full Kronecker factors unscaled
        alpha = own.pop("alpha").item()
        scale = 1.0 if thin is None else alpha / len(thin)
    elif stated_alpha(config) is not None:
        rank = _for_layer(config, "rank_pattern", spellings, config["r"]) if thin is None else len(thin)
        alpha = _for_layer(config, "alpha_pattern", spellings, stated_alpha(config))
        scale = alpha / (rank**0.5 if config.get("use_rslora") else rank)
    else:
        scale = 1.0
    return assembled(own, scale)


def _for_layer(config: Mapping[str, Any], table: str, spellings: Sequence[str], default: float) -> float:
    patterns = config.get(table) or {}
    for spelling in spellings:
        for pattern, value in patterns.items():
            if re.fullmatch(rf"(.*\.)?({pattern})", spelling):  # as PEFT matches them
                return value
    return default
