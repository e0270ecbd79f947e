"""The adapter that a run leaves, and `woodshed export`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.adapter_header import ADAPTS, TRANSFORMER, describe
from woodshed_schemas.models.adapters import LYCORIS_FILE
from woodshed_schemas.settings.acestep import AceStepSettings

from ...adapters import Adapter, Adapters, Tensors, fits, shapes
from ...adapters.summing import rank_of, summed
from ..export_files import comfyui_remarks, save_tensors, settings_notes
from ..exporting import Converted, Export, Terms
from ..part_weights import read_part
from ..readme import Card, Notes, write_readme
from ..song_settings import adapter_recipe
from . import export_formats as formats
from .adapter_file import read_adapter
from .keys import to_official
from .layout import Layout
from .locating import locate
from .peft_layout import DIFFUSERS_FILE, check_name_for_app, notes_for, save_peft
from .playback import named_playback
from .readme import advice, trained_playback

# What each program can't take from a run's own adapter folder.
_LACKS = {
    "acestep": {"magnitude_c"},
    "diffusers": {"magnitude_c", "lokr_w1"},
    "comfyui": {"magnitude_c", "magnitude_r"},
}


def _base_weights(layout: Layout) -> Tensors:
    """The network's stored weights by official layer name. They are mapped, so this reads next to nothing."""
    prefix = "decoder." if layout.folders.official else ""
    return {
        to_official(key.removeprefix(prefix).removesuffix(".weight")): tensor
        for key, tensor in read_part(layout.sources.transformer).items()
        if key.startswith(prefix) and key.endswith(".weight")
    }


@torch.no_grad()
def write_adapter(
    folder: Path, adapters: Adapters, settings: AceStepSettings, layout: Layout | None, step: int
) -> None:
    """Fill the empty `folder`. `adapters` go by official names."""
    notes = {
        ADAPTS: TRANSFORMER,
        **settings_notes(settings),
        "step": step,
        **asdict(layout.playback if layout else named_playback(settings.model)),
        **({"hint_prob": settings.hint_prob} if settings.hint_prob else {}),
    }
    direct = _write_layers(folder, adapters.modules, settings, layout, notes)
    write_readme(folder, advice(notes), settings.players, direct, card=Card(settings))


def _write_layers(
    folder: Path, modules: Mapping[str, Adapter], settings: AceStepSettings, layout: Layout | None, notes: Notes
) -> list[str]:
    """Returns the programs that can load the folder as it is."""
    layers = {name: formats.folded(module) for name, module in modules.items()}
    parts = {key for own in layers.values() for key in own}
    direct = [target for target, lacking in _LACKS.items() if not parts & lacking]
    if direct and layout:
        layers = formats.with_filler(layers, lambda name: _base_weights(layout)[name])
    save_peft(layers, folder, settings, notes)
    return [target for target in direct if target != "diffusers" or not formats.lacks_filler(layers)]


def _layout(export: Export[AceStepSettings]) -> Layout:
    return locate(export.settings.model, export.watch, parts=export.parts).layout


def _read(export: Export[AceStepSettings]) -> dict[str, Adapter]:
    """The lengths in a compact file for ComfyUI are relative to the model's, so only that one needs it."""
    described = describe(export.source, "run")
    is_compact = described.notes.get("for") == "comfyui" and described.kind == "dora"
    return read_adapter(export.source, _base_weights(_layout(export)) if is_compact else None, "run")


def blend(terms: Terms[AceStepSettings], into: Export[AceStepSettings], folder: Path) -> None:
    layout = None if into.without_base else _layout(into)
    weights = _base_weights(layout) if layout else None
    modules = summed([(read_adapter(term.source, weights, "adapters"), strength) for term, strength in terms])
    playback = layout.playback if layout else trained_playback(terms[0][0].notes())
    notes = {ADAPTS: TRANSFORMER, **into.known, "rank": rank_of(modules), **asdict(playback)}
    direct = _write_layers(folder, modules, into.settings, layout, notes)
    write_readme(folder, advice(notes), into.settings.players, direct)


def _base_weight(export: Export[AceStepSettings], modules: Mapping[str, Adapter]) -> formats.BaseWeight:
    """The model is looked for only once a weight is asked for, since most conversions need none."""
    stored = cache(lambda: _base_weights(_layout(export)))

    def weight(name: str) -> torch.Tensor:
        if name not in stored() or (name in modules and not fits(modules[name].tensors(), stored()[name].shape)):
            raise export.wrong_model()
        return stored()[name]

    return weight


@torch.no_grad()
def _converted(
    export: Export[AceStepSettings], target: str, form: Callable[[str, Adapter, formats.BaseWeight], Tensors]
) -> tuple[formats.Folded, Notes]:
    """Each layer in that `form`, so that the target makes the same changes, and the notes for its file."""
    modules = _read(export)
    notes = notes_for(export, target)
    weight = _base_weight(export, modules)
    layers = {}
    for name, module in modules.items():
        export.watch.check()
        layers[name] = form(name, module, weight)
    return layers, notes


def _flat(layers: formats.Folded) -> Tensors:
    return {key: tensor for own in layers.values() for key, tensor in own.items()}


def for_app(export: Export[AceStepSettings]) -> Converted:
    check_name_for_app(export.out)
    layers, notes = _converted(export, "acestep", formats.for_peft)
    _check_lokr(layers, export.settings)
    return Converted(lambda folder: _save_for_app(layers, folder, export.settings, notes), advice(notes))


def _check_lokr(layers: formats.Folded, settings: AceStepSettings) -> None:
    """The app builds a LoKr's layers from one rank and one factor, which another trainer's need not follow."""
    for name, own in layers.items():
        if "lokr_w1" not in own:
            continue
        found = {part: tuple(tensor.shape) for part, tensor in own.items()}
        rows = len(own["lokr_w1"]) * len(own.get("lokr_w2_a", own.get("lokr_w2", ())))
        columns = found["lokr_w1"][1] * found.get("lokr_w2_b", found.get("lokr_w2", (0, 0)))[1]
        if found != shapes(adapter_recipe(settings), (rows, columns)):
            problem = f"The ACE-Step app can't build this LoKr's {name}"
            raise SettingsError(f"{problem}; export it for diffusers, and that LoRA for acestep.", "target")


def for_diffusers(export: Export[AceStepSettings]) -> Converted:
    layers, notes = _converted(export, "diffusers", formats.diffusers_keys)
    return Converted(export.one_file(_flat(layers), notes, DIFFUSERS_FILE), advice(notes))


def for_comfyui(export: Export[AceStepSettings]) -> Converted:
    layers, notes = _converted(export, "comfyui", partial(formats.comfyui_keys, compact=export.compact))
    tensors = _flat(layers)
    return Converted(export.one_file(tensors, notes), advice(notes), comfyui_remarks(tensors, notes["kind"]))


def _save_for_app(layers: formats.Folded, folder: Path, settings: AceStepSettings, notes: Mapping[str, Any]) -> None:
    save_peft(layers, folder, settings, notes)
    if any("lokr_w1" in own for own in layers.values()):  # versions of the app that know LoKr look for this first
        config = json.dumps(formats.lycoris_config(layers, settings.rank, settings.lokr_factor))
        tensors = formats.lycoris_keys(layers, settings.rank)
        save_tensors(tensors, folder / LYCORIS_FILE, notes, lokr_config=config)
