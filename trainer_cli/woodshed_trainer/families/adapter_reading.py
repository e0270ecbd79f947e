"""Reading an adapter in the keys of PEFT, diffusers, LyCORIS or ComfyUI. What can't be played exactly is refused."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft.utils.other import get_pattern_key
from safetensors import SafetensorError, safe_open

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.adapters import PEFT_FILE

from ..adapters import Adapter, Tensors, fits
from ..adapters.comfyui import assembled, comfyui_gain
from .export_files import read_notes

_PARTS = {
    "lora_down": "lora_A",
    "lora_up": "lora_B",
    "lora_magnitude_vector": "magnitude_r",
    **{name: name for name in ("lora_A", "lora_B", "magnitude_c", "dora_scale", "alpha", "diff")},
    **{f"lokr_{factor}{half}": f"lokr_{factor}{half}" for factor in ("w1", "w2") for half in ("", "_a", "_b")},
}
_KEY = re.compile(rf"(?P<layer>.+)\.(?P<part>{'|'.join(_PARTS)})(?:\.default)?(?:\.weight)?")


@dataclass(frozen=True)
class AdapterFile:
    path: Path
    argument: str  # the setting that named it
    model: str  # what it should be for, in words

    def refusal(self, problem: str, remedy: str = "") -> SettingsError:
        remedy = remedy or f"use one made for this {self.model} model"
        return SettingsError(f"The adapter {self.path} {problem}; " + remedy + ".", self.argument)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with safe_open(self.path, "pt") as opened:
                yield opened
        except SettingsError:
            raise
        except (OSError, SafetensorError, ValueError, TypeError, AttributeError):
            problem = "or its config is damaged, or is not safetensors"
            raise self.refusal(problem, "copy or export it again") from None


@torch.no_grad()
def read_layers(
    file: AdapterFile, spellings: Callable[[str], Sequence[str]], weights: Mapping[str, torch.Tensor] | None
) -> dict[str, Adapter]:
    """The adapter of each layer, by official name. With the model's `weights` by that name, it must fit them.

    `spellings` gives the names of the layer that a key begins with, the official one first.
    """
    grouped: dict[Sequence[str], Tensors] = defaultdict(dict)
    with file.opened() as opened:
        config = peft_settings(file.path, opened.metadata() or {})
        is_our_comfyui_file = read_notes(file.path).get("for") == "comfyui"
        for key in opened.keys():  # noqa: SIM118
            found = _KEY.fullmatch(key)
            if not found:
                raise file.refusal(f"holds {key[:200]}, which is no part of a LoRA, DoRA or LoKr")
            names = tuple(spellings(found["layer"]))
            if weights is not None and names[0] not in weights:
                raise file.refusal(f"is for a layer that this model lacks, {names[0][:200]}")
            grouped[names][_PARTS[found["part"]]] = opened.get_tensor(key).float()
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


def peft_settings(file: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    """PEFT's settings: those that diffusers keeps in the file, or those beside a file of PEFT's name."""
    stored = metadata.get("lora_adapter_metadata")
    if stored:
        return {key.removeprefix("transformer."): value for key, value in json.loads(stored).items()}
    beside = file.with_name("adapter_config.json")
    return {**json.loads(beside.read_bytes())} if file.name == PEFT_FILE and beside.is_file() else {}


def _adapter(spellings: Sequence[str], own: Tensors, config: Mapping[str, Any]) -> Adapter:
    own = dict(own)
    thin = own.get("lora_A", own.get("lokr_w2_b", own.get("lokr_w1_b")))
    if "alpha" in own:  # LyCORIS, which leaves two full Kronecker factors unscaled
        alpha = own.pop("alpha").item()
        scale = 1.0 if thin is None else alpha / len(thin)
    elif config:
        rank = _for_layer(config, "rank_pattern", spellings, config["r"]) if thin is None else len(thin)
        alpha = _for_layer(config, "alpha_pattern", spellings, config.get("lora_alpha", config.get("alpha")))
        scale = alpha / (rank**0.5 if config.get("use_rslora") else rank)
    else:
        scale = 1.0
    return assembled(own, scale)


def _for_layer(config: Mapping[str, Any], table: str, spellings: Sequence[str], default: float) -> float:
    patterns = config.get(table) or {}
    for spelling in spellings:
        key = get_pattern_key(patterns, spelling)
        if key in patterns:
            return patterns[key]
    return default
