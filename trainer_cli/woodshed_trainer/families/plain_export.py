"""Exporting a plain LoRA, which takes new keys and no more arithmetic than one scale.

Importing torch and diffusers would take ten times as long as the work. The files are those of the family's own
converters to the byte, and anything that is in the least unusual is left to them, with its refusal.
"""

from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from woodshed_schemas.models.adapter_header import Described, describe, stated_alpha
from woodshed_schemas.models.adapter_keys import acestep_layer, split_key, unwrapped
from woodshed_schemas.models.adapters import PEFT_FILE
from woodshed_schemas.models.stable_audio import JOINT, read_adapter_header

from .acestep import peft_layout
from .acestep.readme import advice
from .export_files import Arrays
from .exporting import Converted, Export
from .stable_audio import export_layout
from .stable_audio import readme as stable_audio

_UNUSUAL = ("use_rslora", "rank_pattern", "alpha_pattern")


def _stored(described: Described) -> Arrays:
    """Empty unless numpy can read them, which it can't in bf16, and all are finite."""
    try:
        stored = load_file(described.file)
    except (OSError, SafetensorError, TypeError, AttributeError):
        return {}
    return stored if all(np.isfinite(array).all() for array in stored.values()) else {}


def _is_plain(described: Described) -> bool:
    layers = described.layers.values()
    if not layers or described.family != "acestep" or any(map(described.config.get, _UNUSUAL)):
        return False
    if any(own.keys() != {"lora_A", "lora_B"} or set(map(len, own.values())) != {2} for own in layers):
        return False
    if not isinstance(stated_alpha(described.config), int | float | None):
        return False
    return all(own["lora_A"][0] == own["lora_B"][1] > 0 for own in layers)


def _folded(described: Described, stored: Arrays) -> dict[str, Arrays] | None:
    """By official layer name, in float32 and at a scale of 1."""
    alpha = stated_alpha(described.config)
    layers: dict[str, Arrays] = {}
    for key, array in stored.items():
        found = split_key(key)
        assert found
        layer, part = found
        own = layers.setdefault(acestep_layer(layer), {})
        if part in own:
            return None
        own[part] = array.astype(np.float32)
        if part == "lora_B" and alpha is not None:
            own[part] *= np.float32(alpha / array.shape[1])
        if not np.isfinite(own[part]).all():
            return None
    return layers


def _of_acestep(export: Export[Any], target: str) -> Converted | None:
    if target == "acestep":
        peft_layout.check_name_for_app(export.out)
    described = describe(export.source, "run")
    layers = _folded(described, _stored(described)) if _is_plain(described) else None
    if not layers:
        return None
    notes = peft_layout.notes_for(export, target)
    if target == "acestep":
        return Converted(lambda folder: peft_layout.save_peft(layers, folder, export.settings, notes), advice(notes))
    if target == "diffusers":
        arrays = peft_layout.peft_keys(layers, peft_layout.diffusers_name)
        return Converted(export.one_file(arrays, notes, peft_layout.DIFFUSERS_FILE), advice(notes))
    return Converted(export.one_file(peft_layout.peft_keys(layers), notes), advice(notes))


def _of_stable_audio(export: Export[Any], target: str) -> Converted | None:
    """For the official code, an adapter of any kind is only copied."""
    described = describe(export.source, "run")
    if described.is_pickle or not described.is_official_stable_audio:
        return None
    header = read_adapter_header(described.file, "run")
    stored = {unwrapped(key): array for key, array in _stored(described).items()}
    if not stored:
        return None
    if target == "stable-audio":
        notes = export_layout.official_notes(export)
        config = described.metadata.get("lora_config", "{}")
        return Converted(export.one_file(stored, notes, PEFT_FILE, lora_config=config), stable_audio.advice(notes))
    layers = [unwrapped(layer) for layer in header.layers]
    pairs = {layer + JOINT + part for layer in layers for part in ("lora_A", "lora_B")}
    if header.kind != "lora" or stored.keys() != pairs or not all(map(export_layout.can_adapt, layers)):
        return None
    arrays: Arrays = {}
    for layer in layers:
        down = stored[f"{layer}{JOINT}lora_A"].astype(np.float32)
        up = stored[f"{layer}{JOINT}lora_B"].astype(np.float32) * np.float32(header.alpha / header.rank)
        arrays |= export_layout.comfyui_keys(layer, {"lora_A": down, "lora_B": up})
    notes = export_layout.comfyui_notes(export)
    return Converted(export.one_file(arrays, notes), stable_audio.advice(notes))


_CONVERTERS = {"acestep": _of_acestep, "stable_audio": _of_stable_audio}


def plainly_converted(export: Export[Any], target: str) -> Converted | None:
    """None unless it is such a LoRA."""
    convert = _CONVERTERS.get(export.settings.family)
    return convert(export, target) if convert else None
