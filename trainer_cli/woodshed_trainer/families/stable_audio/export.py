"""The adapter that a run leaves, and `woodshed export`."""

from functools import cache
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import load_file
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.models.adapters import PEFT_FILE
from woodshed_schemas.models.model_file import read_header
from woodshed_schemas.settings import StableAudioSettings

from ...adapters import Adapter, Tensors, Weights, shapes
from ...storage.cache import Cache
from ..adapter_trainee import Adapted
from ..export_files import comfyui_remarks, settings_notes
from ..exporting import Converted, Export
from ..readme import write_readme
from . import comfyui
from .adapter_file import Saved, model_bases, read_adapter, write_adapter
from .load import layer_weights
from .locating import locate
from .model import Network
from .readme import PLAYBACK, advice


def write_folder(folder: Path, adapted: Adapted, settings: StableAudioSettings, step: int) -> None:
    """What a run keeps, which is the official format."""
    write_adapter(folder / PEFT_FILE, adapted.adapters, settings, list(cast(Network, adapted.model).layers()))
    write_readme(folder, advice(settings_notes(settings) | {"step": step}), settings.players, ["stable-audio"])


def for_official(export: Export[StableAudioSettings]) -> Converted:
    """With today's notes. The official loader reads `lora_config` alone."""
    file = read_adapter(export.source, "run").file
    config = read_header(file).get("__metadata__", {}).get("lora_config", "{}")
    notes = settings_notes(export.settings)
    return Converted(export.one_file(load_file(file), notes, file.name, lora_config=config), advice(notes))


def for_comfyui(export: Export[StableAudioSettings]) -> Converted:
    saved = read_adapter(export.source, "run")
    layers = [layer for layer in saved.weights if comfyui.can_adapt(layer)]
    if not layers:
        problem = "This adapter changes only the duration embedder, which ComfyUI can't adapt"
        raise SettingsError(f"{problem}; export it for stable-audio.", "target")
    lost = []
    if len(layers) < len(saved.weights):
        lost.append(
            "ComfyUI can't adapt the duration embedder (seconds_total), so that layer is left out and the adapter "
            "will sound somewhat different there; train with "
            + setting("exclude", "seconds_total")
            + " for an exact export."
        )
        export.watch.warn(lost[0])
    tensors = _comfyui_tensors(saved, layers, export)
    notes = {**settings_notes(export.settings), "for": "comfyui", "playback": PLAYBACK}
    remarks = [*comfyui_remarks(tensors, saved.header.kind), *lost]
    return Converted(export.one_file(tensors, notes), advice(notes), remarks)


@torch.no_grad()
def _comfyui_tensors(saved: Saved, layers: list[str], export: Export[StableAudioSettings]) -> Tensors:
    recipe = saved.recipe
    settings = export.settings
    watch = export.watch
    # A plain LoRA needs no model.
    layout = cache(lambda: locate(settings.model, watch, bases=recipe.needs_bases, parts=export.parts).layout)
    stored = cache(lambda: layer_weights(layout()))

    def weight(layer: str) -> Tensor:
        own = {name: tuple(tensor.shape) for name, tensor in saved.weights[layer].items()}
        if layer not in stored() or own != shapes(recipe, stored()[layer].shape):
            raise export.wrong_model()
        return stored()[layer]

    bases: Weights = {}
    if recipe.needs_bases:
        for layer in layers:
            weight(layer)  # a model that lacks it is refused by name
        bases = model_bases(layout(), layers, recipe.rank, Cache(settings.cache, watch))
    tensors: Tensors = {}
    for layer in layers:
        watch.check()
        adapter = Adapter(saved.weights[layer] | bases.get(layer, {}), recipe.scale)
        tensors |= comfyui.layer_keys(layer, adapter, weight, compact=export.compact)
    return tensors
