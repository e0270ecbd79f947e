"""`woodshed export`."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import ExportRequest, Written
from woodshed_schemas.settings import StableAudioSettings

from ...adapters import Adapter, Tensors, Weights, shapes
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..export_files import comfyui_remarks, exporting, is_single_file, save_tensors, settings_notes
from . import comfyui
from .adapter_file import Saved, copy_adapter, model_bases, read_adapter
from .load import layer_weights
from .locating import locate
from .readme import IN_COMFYUI, PLAYBACK, write_comfyui_readme, write_readme


def convert(request: ExportRequest, source: Path, settings: StableAudioSettings, watch: Watch) -> Written:
    if request.target not in ("stable-audio", "comfyui"):
        raise SettingsError(
            f"{request.target} can't load a Stable Audio 3 adapter; export it for stable-audio or comfyui.", "target"
        )
    saved = read_adapter(source, "run")
    if request.target == "comfyui":
        sentences = _write_for_comfyui(request, saved, settings, watch)
    else:  # a run already keeps the official format
        with exporting(request.out) as scratch:
            if is_single_file(request.out):
                copy_adapter(saved.file, scratch, settings)
            else:
                copy_adapter(saved.file, scratch / saved.file.name, settings)
                write_readme(scratch, settings, "exported by Woodshed")  # an earlier release's gave a caption
        sentences = ["In stable-audio-3, give the .safetensors file to load_lora.", PLAYBACK]
    if settings.trigger:
        sentences.append(f"Its trigger is {settings.trigger!r}.")
    return Written(path=str(request.out), message=" ".join(sentences))


def _write_for_comfyui(request: ExportRequest, saved: Saved, settings: StableAudioSettings, watch: Watch) -> list[str]:
    """Returns what its user needs to know."""
    layers = [layer for layer in saved.weights if comfyui.can_adapt(layer)]
    if not layers:
        problem = "This adapter changes only the duration embedder, which ComfyUI can't adapt"
        raise SettingsError(f"{problem}; export it for stable-audio.", "target")
    lost = []
    if len(layers) < len(saved.weights):
        lost.append(
            "ComfyUI can't adapt the duration embedder (seconds_total), so that layer is left out and the adapter "
            "will sound somewhat different there; train with --exclude seconds_total for an exact export."
        )
        watch.warn(lost[0])
    tensors = _comfyui_tensors(saved, layers, settings, watch, compact=request.compact)
    remarks = comfyui_remarks(tensors, saved.header.kind)
    notes = {**settings_notes(settings), "for": "comfyui", "playback": PLAYBACK}
    with exporting(request.out) as scratch:
        if is_single_file(request.out):
            save_tensors(tensors, scratch, notes)
        else:
            save_tensors(tensors, scratch / f"{request.out.name}.safetensors", notes)
            write_comfyui_readme(scratch, settings, [*remarks, *lost])
    return [PLAYBACK, IN_COMFYUI, *remarks]


@torch.no_grad()
def _comfyui_tensors(
    saved: Saved, layers: list[str], settings: StableAudioSettings, watch: Watch, *, compact: bool
) -> Tensors:
    recipe = saved.recipe
    layout = cache(lambda: locate(settings.model, watch, bases=recipe.needs_bases)[0])  # a plain LoRA needs no model
    stored = cache(lambda: layer_weights(layout()))

    def weight(layer: str) -> Tensor:
        own = {name: tuple(tensor.shape) for name, tensor in saved.weights[layer].items()}
        if layer not in stored() or own != shapes(recipe, stored()[layer].shape):
            raise SettingsError(f"{settings.model} is not the model that was trained; put that one back.", "run")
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
        tensors |= comfyui.layer_keys(layer, adapter, weight, compact=compact)
    return tensors
