"""The adapter that a run leaves, and `woodshed export`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import ExportRequest, Written
from woodshed_schemas.settings.acestep import AceStepSettings

from ...adapters import Adapter, Adapters, Tensors, fits
from ...runtime.watch import Watch
from ..export_files import comfyui_remarks, exporting, is_single_file, notes_to_pass_on, save_tensors, settings_notes
from ..part_weights import read_part
from . import export_formats as formats
from .adapter_file import adapter_file, read_adapter
from .adapter_owners import ADAPTS, TRANSFORMER
from .keys import to_official
from .layout import Layout
from .locating import locate
from .readme import advice, trained_playback, write_readme

_HOW = {
    "acestep": "For the ACE-Step app, {}give the folder as the LoRA path, with quantisation off. "
    "Keep dots out of its name.",
    "diffusers": "For diffusers, {}pass its path to `AceStepPipeline.load_lora_weights`.",
    "comfyui": "For ComfyUI, {}put the .safetensors file in models/loras and choose it in a Load LoRA node.",
}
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


def _save_peft(layers: formats.Folded, folder: Path, settings: AceStepSettings, notes: Mapping[str, Any]) -> None:
    save_tensors(formats.peft_keys(layers), folder / formats.PEFT_FILE, notes)
    config = formats.peft_config(layers, settings.rank, settings.lokr_factor)
    (folder / formats.CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


@torch.no_grad()
def write_adapter(folder: Path, adapters: Adapters, settings: AceStepSettings, layout: Layout, step: int) -> None:
    """Fill the empty `folder`. `adapters` go by official names."""
    layers = {name: formats.folded(module) for name, module in adapters.modules.items()}
    parts = {key for own in layers.values() for key in own}
    notes = {
        ADAPTS: TRANSFORMER,
        **settings_notes(settings),
        "step": step,
        **asdict(layout.playback),
        **({"hint_prob": settings.hint_prob} if settings.hint_prob else {}),
    }
    direct = [target for target, lacking in _LACKS.items() if not parts & lacking]
    if direct:
        layers = formats.with_filler(layers, lambda name: _base_weights(layout)[name])
    _save_peft(layers, folder, settings, notes)
    how = []
    for target, line in _HOW.items():
        first = "" if target in direct else f"first run `woodshed export FOLDER --for {target} --out NEW`, then "
        how.append(line.format(first))
    write_readme(folder, notes, how)


@torch.no_grad()
def convert(request: ExportRequest, source: Path, settings: AceStepSettings, watch: Watch) -> Written:
    """Write the adapter in `source` to the unused `request.out`, so that the target makes the same changes."""
    target = request.target
    out = request.out
    single = is_single_file(out)
    if target not in _HOW:
        raise SettingsError(
            "This adapter is for ACE-Step, whose layers Stable Audio does not have; "
            "export it for acestep, diffusers or comfyui.",
            "target",
        )
    if target == "acestep":
        _check_app_folder(out)
    modules = read_adapter(source, argument="run")
    notes = notes_to_pass_on(adapter_file(source), settings)
    notes |= {"for": target, **asdict(trained_playback(notes))}
    how = _HOW[target].format("")
    stored = cache(lambda: _base_weights(locate(settings.model, watch)[0]))  # most conversions need no model

    def weight(name: str) -> torch.Tensor:
        if name not in stored() or (name in modules and not fits(modules[name].tensors(), stored()[name].shape)):
            raise SettingsError(f"{settings.model} is not the model that was trained; put that one back.", "run")
        return stored()[name]

    def each(form: Callable[[str, Adapter, formats.BaseWeight], Tensors]) -> formats.Folded:
        layers = {}
        for name, module in modules.items():
            watch.check()
            layers[name] = form(name, module, weight)
        return layers

    if target == "acestep":
        layers = each(formats.for_peft)
    elif target == "diffusers":
        layers = each(formats.diffusers_keys)
    else:
        layers = each(partial(formats.comfyui_keys, compact=request.compact))
    tensors = {key: tensor for own in layers.values() for key, tensor in own.items()}
    remarks = comfyui_remarks(tensors, notes["kind"])
    with exporting(out) as scratch:
        if target == "acestep":
            _save_for_app(formats.with_filler(layers, weight), scratch, settings, notes)
        else:
            name = formats.DIFFUSERS_FILE if target == "diffusers" else f"{out.name}.safetensors"
            save_tensors(tensors, scratch if single else scratch / name, notes)
        if not single:
            write_readme(scratch, notes, [" ".join([how, *remarks])])
    return Written(path=str(out), message=" ".join([how, *advice(notes, target), *remarks]))


def _check_app_folder(out: Path) -> None:
    """The app names an adapter after its folder, and PEFT refuses a name with a dot."""
    name = out.stem if is_single_file(out) else out.name
    suggestion = out.with_name(name.replace(".", "_"))
    if is_single_file(out):
        raise SettingsError(f"The ACE-Step app loads a folder; give a name such as {suggestion}.", "out")
    if "." in name:
        problem = "The ACE-Step app can't load a folder with a dot in its name"
        raise SettingsError(f"{problem}; give a name such as {suggestion}.", "out")


def _save_for_app(layers: formats.Folded, folder: Path, settings: AceStepSettings, notes: Mapping[str, Any]) -> None:
    _save_peft(layers, folder, settings, notes)
    if any("lokr_w1" in own for own in layers.values()):  # versions of the app that know LoKr look for this first
        config = json.dumps(formats.lycoris_config(layers, settings.rank, settings.lokr_factor))
        tensors = formats.lycoris_keys(layers, settings.rank)
        save_tensors(tensors, folder / formats.LYCORIS_FILE, notes, lokr_config=config)
