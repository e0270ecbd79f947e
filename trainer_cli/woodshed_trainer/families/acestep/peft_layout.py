"""How an export is named and described, whether its tensors are torch's or numpy's."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.adapter_header import ADAPTS, TRANSFORMER
from woodshed_schemas.models.adapters import PEFT_CONFIG, PEFT_FILE
from woodshed_schemas.settings import AceStepSettings

from ..export_files import save_tensors
from ..exporting import Export
from ..readme import Notes
from .keys import to_diffusers
from .readme import trained_playback

DIFFUSERS_FILE = "pytorch_lora_weights.safetensors"

Layers = Mapping[str, Mapping[str, Any]]  # each layer's tensors, by its official name

# magnitude_c keeps a name that diffusers rejects, or it would play the rest without it and say nothing.
_PEFT_PARTS = {"lora_A": "lora_A.weight", "lora_B": "lora_B.weight", "magnitude_r": "lora_magnitude_vector"}


def peft_keys(layers: Layers, rename: Callable[[str], str] = "base_model.model.{}".format) -> dict[str, Any]:
    return {f"{rename(name)}.{_PEFT_PARTS.get(key, key)}": t for name, own in layers.items() for key, t in own.items()}


def peft_config(layers: Layers, rank: int, lokr_factor: int) -> dict[str, Any]:
    """Only the fields that matter, so that the older PEFT in an app reads it without complaint."""
    parts = {key for own in layers.values() for key in own}
    common = {"target_modules": sorted(layers), "inference_mode": True}
    if "lokr_w1" in parts:
        return {"peft_type": "LOKR", "r": rank, "alpha": rank, "decompose_factor": lokr_factor, **common}
    ranks = {name: len(own["lora_A"]) for name, own in sorted(layers.items())}
    usual = max(ranks.values())
    others = {name: rank for name, rank in ranks.items() if rank != usual}
    return {
        # As LORA, PEFT would skip the column magnitudes and play something else.
        "peft_type": "WOODSHED" if "magnitude_c" in parts else "LORA",
        "r": usual,
        "lora_alpha": usual,
        "rank_pattern": others,
        "alpha_pattern": others,
        "use_dora": "magnitude_r" in parts,
        **common,
    }


def diffusers_name(layer: str) -> str:
    return f"transformer.{to_diffusers(layer)}"


def save_peft(layers: Layers, folder: Path, settings: AceStepSettings, notes: Notes) -> None:
    save_tensors(peft_keys(layers), folder / PEFT_FILE, notes)
    config = peft_config(layers, settings.rank, settings.lokr_factor)
    (folder / PEFT_CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def notes_for(export: Export[AceStepSettings], target: str) -> Notes:
    notes = {ADAPTS: TRANSFORMER, **export.notes()}
    return notes | {"for": target, **asdict(trained_playback(notes))}


def check_name_for_app(out: Path) -> None:
    """The app names an adapter after its folder, and PEFT refuses a name with a dot."""
    if "." in out.name:
        suggestion = out.with_name(out.name.replace(".", "_"))
        problem = "The ACE-Step app can't load a folder with a dot in its name"
        raise SettingsError(f"{problem}; give a name such as {suggestion}.", "out")
