"""Exporting a plain LoRA of ACE-Step's transformer, which takes new keys and no more arithmetic than one scale.

Importing torch and diffusers would take ten times as long as the work. The files are those of the family's own
converters to the byte, and anything that is in the least unusual is left to them, with its refusal.
"""

from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from woodshed_schemas.models.adapter_header import Described, describe, stated_alpha
from woodshed_schemas.models.adapter_keys import acestep_layer, split_key

from .acestep import peft_layout
from .acestep.readme import advice
from .export_files import Arrays
from .exporting import Converted, Export

_UNUSUAL = ("use_rslora", "rank_pattern", "alpha_pattern")


def _is_plain(described: Described) -> bool:
    layers = described.layers.values()
    if not layers or described.family != "acestep" or any(map(described.config.get, _UNUSUAL)):
        return False
    if any(own.keys() != {"lora_A", "lora_B"} or set(map(len, own.values())) != {2} for own in layers):
        return False
    if not isinstance(stated_alpha(described.config), int | float | None):
        return False
    return all(own["lora_A"][0] == own["lora_B"][1] > 0 for own in layers)


def _folded(described: Described) -> dict[str, Arrays] | None:
    """By official layer name, in float32 and at a scale of 1."""
    try:
        stored = load_file(described.file)
    except (OSError, SafetensorError, TypeError, AttributeError):  # numpy has no bf16
        return None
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


def plainly_converted(export: Export[Any], target: str) -> Converted | None:
    """None unless it is such a LoRA."""
    if export.settings.family != "acestep":
        return None
    if target == "acestep":
        peft_layout.check_name_for_app(export.out)
    described = describe(export.source, "run")
    layers = _folded(described) if _is_plain(described) else None
    if not layers:
        return None
    notes = peft_layout.notes_for(export, target)
    if target == "acestep":
        return Converted(lambda folder: peft_layout.save_peft(layers, folder, export.settings, notes), advice(notes))
    if target == "diffusers":
        arrays = peft_layout.peft_keys(layers, peft_layout.diffusers_name)
        return Converted(export.one_file(arrays, notes, peft_layout.DIFFUSERS_FILE), advice(notes))
    return Converted(export.one_file(peft_layout.peft_keys(layers), notes), advice(notes))
