"""How an export is named and described, whether its tensors are torch's or numpy's."""

from collections.abc import Mapping
from typing import Any

from woodshed_schemas.settings import StableAudioSettings

from ..exporting import Export
from .readme import PLAYBACK

# How each begins the name of a layer in the transformer.
OFFICIAL = "model."
COMFYUI = "diffusion_model."


def can_adapt(layer: str) -> bool:
    """The duration embedder lies outside ComfyUI's `diffusion_model`."""
    return layer.startswith(OFFICIAL)


def comfyui_keys(layer: str, parts: Mapping[str, Any]) -> dict[str, Any]:
    stem = COMFYUI + layer.removeprefix(OFFICIAL)
    return {f"{stem}.{part}{'.weight' if part.startswith('lora') else ''}": tensor for part, tensor in parts.items()}


def official_notes(export: Export[StableAudioSettings]) -> dict[str, Any]:
    return {name: value for name, value in export.notes().items() if name not in ("for", "playback")}


def comfyui_notes(export: Export[StableAudioSettings]) -> dict[str, Any]:
    return {**official_notes(export), "for": "comfyui", "playback": PLAYBACK}
