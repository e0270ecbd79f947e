"""The adapter that a run leaves, and `woodshed export`."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import load_file
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.models.adapter_header import check_kind_summable, describe
from woodshed_schemas.models.adapter_keys import unwrapped
from woodshed_schemas.models.adapters import PEFT_FILE
from woodshed_schemas.settings import StableAudioSettings

from ...adapters import Adapter, Adapters, Tensors, Weights, shapes
from ...adapters.summing import summed
from ...storage.cache import Cache
from ..adapter_trainee import Adapted
from ..export_files import comfyui_remarks, save_tensors, settings_notes
from ..exporting import Converted, Export, Terms
from ..readme import Card, write_readme
from . import comfyui
from .adapter_file import Saved, as_saved, model_bases, official_config, official_keys, read_adapter, write_adapter
from .export_layout import can_adapt, comfyui_notes, official_notes
from .load import layer_weights
from .locating import locate
from .model import Network
from .readme import advice


def write_folder(folder: Path, adapted: Adapted, settings: StableAudioSettings, step: int) -> None:
    """What a run keeps, which is the official format."""
    write_adapters(folder, adapted.adapters, list(cast(Network, adapted.model).layers()), settings, step)


def write_adapters(
    folder: Path, adapters: Adapters, all_layers: list[str], settings: StableAudioSettings, step: int
) -> None:
    write_adapter(folder / PEFT_FILE, adapters, settings, all_layers)
    notes = settings_notes(settings) | {"step": step}
    write_readme(folder, advice(notes), settings.players, ["stable-audio"], card=Card(settings))


def for_official(export: Export[StableAudioSettings]) -> Converted:
    """With today's notes. The official loader reads `lora_config` alone."""
    saved = read_adapter(export.source, "run")
    described = describe(saved.file, "run")
    notes = official_notes(export)
    if described.is_official_stable_audio and not described.is_pickle:
        tensors = {unwrapped(key): tensor for key, tensor in load_file(saved.file).items()}
        config = described.metadata.get("lora_config", "{}")
    else:
        tensors = official_keys(saved.weights, saved.header.kind)
        config = official_config(saved.header)
        notes |= {"kind": saved.header.kind, "rank": saved.header.rank}
    return Converted(export.one_file(tensors, notes, PEFT_FILE, lora_config=config), advice(notes))


def for_comfyui(export: Export[StableAudioSettings]) -> Converted:
    saved = read_adapter(export.source, "run")
    layers = [layer for layer in saved.weights if can_adapt(layer)]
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
    notes = comfyui_notes(export)
    remarks = [*comfyui_remarks(tensors, saved.header.kind), *lost]
    return Converted(export.one_file(tensors, notes), advice(notes), remarks)


def _modules(
    saved: Saved, layers: list[str], export: Export[StableAudioSettings], *, check: bool = False
) -> tuple[dict[str, Adapter], Callable[[str], Tensor]]:
    """These layers' adapters, and a way to their base weights. A plain LoRA needs no model, but for a `check`."""
    recipe = saved.recipe
    settings = export.settings
    watch = export.watch
    layout = cache(lambda: locate(settings.model, watch, bases=recipe.needs_bases, parts=export.parts).layout)
    stored = cache(lambda: layer_weights(layout()))

    def weight(layer: str) -> Tensor:
        own = {name: tuple(tensor.shape) for name, tensor in saved.weights[layer].items()}
        if layer not in stored() or own != shapes(recipe, stored()[layer].shape):
            raise export.wrong_model()
        return stored()[layer]

    if recipe.needs_bases or check:
        for layer in layers:
            weight(layer)  # a model that lacks it is refused by name
    bases: Weights = {}
    if recipe.needs_bases:
        bases = model_bases(layout(), layers, recipe.rank, Cache(settings.cache, watch))
    return {layer: Adapter(saved.weights[layer] | bases.get(layer, {}), recipe.scale) for layer in layers}, weight


@torch.no_grad()
def _comfyui_tensors(saved: Saved, layers: list[str], export: Export[StableAudioSettings]) -> Tensors:
    modules, weight = _modules(saved, layers, export)
    tensors: Tensors = {}
    for layer, adapter in modules.items():
        export.watch.check()
        tensors |= comfyui.layer_keys(layer, adapter, weight, compact=export.compact)
    return tensors


def blend(terms: Terms[StableAudioSettings], into: Export[StableAudioSettings], folder: Path) -> None:
    """In the official format, but in float32, since float16 would round the sum."""

    def read(term: Export[StableAudioSettings]) -> dict[str, Adapter]:
        saved = read_adapter(term.source, "adapters")
        check_kind_summable(saved.header.kind, saved.file, "adapters", "blended exactly")
        return _modules(saved, list(saved.weights), term, check=not into.without_base)[0]

    whole = as_saved(folder / PEFT_FILE, summed([(read(term), strength) for term, strength in terms]))
    notes = {**into.known, "rank": whole.header.rank}
    save_tensors(official_keys(whole.weights, "lora"), whole.file, notes, lora_config=official_config(whole.header))
    write_readme(folder, advice(notes), into.settings.players, ["stable-audio"])
