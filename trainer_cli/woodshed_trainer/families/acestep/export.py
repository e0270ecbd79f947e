"""The adapter that a run leaves, and `woodshed export`. With `export_read`, all that the family needs:

Family.export        write_adapter(folder, adapters, settings, layout, step)
Family.exported      with playing_adapter(decoder, folder): ...
Family.sample        with playing_adapter(decoder, request.adapter, request.strength): ...
Family.load          start_from(settings.init_adapter, decoder, adapters)
Family.convert       convert(request, source, settings, watch)
"""

import json
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import new_file, new_folder
from woodshed_schemas.requests import ExportRequest, Written
from woodshed_schemas.settings.acestep import AceStepSettings

from ...adapters import Adapter, Adapters, Tensors, fits
from ...runtime.watch import Watch
from ..part_weights import read_part
from . import export_formats as formats
from .adapter_file import adapter_file, read_adapter, read_notes
from .keys import to_official
from .layout import Layout, fetch

_HOW = {
    "acestep": "For the ACE-Step app, {}give the folder as the LoRA path, with quantisation off.",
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
    """The decoder's stored weights by official layer name. They are mapped, so this reads next to nothing."""
    prefix = "decoder." if layout.folders.official else ""
    return {
        to_official(key.removeprefix(prefix).removesuffix(".weight")): tensor
        for key, tensor in read_part(layout.sources.decoder).items()
        if key.startswith(prefix) and key.endswith(".weight")
    }


def _save(tensors: Tensors, file: Path, notes: Mapping[str, Any], **metadata: str) -> None:
    stored = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    if broken := [key for key, tensor in stored.items() if not tensor.isfinite().all()]:
        raise WoodshedError(f"The adapter's {broken[0]} is not finite, so it was not saved; lower the learning rate.")
    save_file(stored, file, {formats.NOTES: json.dumps(notes), **metadata})


def _save_peft(layers: formats.Folded, folder: Path, settings: AceStepSettings, notes: Mapping[str, Any]) -> None:
    _save(formats.peft_keys(layers), folder / formats.PEFT_FILE, notes)
    config = formats.peft_config(layers, settings.rank, settings.lokr_factor)
    (folder / formats.CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def _playback(notes: Mapping[str, Any]) -> str:
    guidance = f"guidance {notes['guidance']:g}" if notes["guidance"] > 1 else "no guidance"
    return f"Play it at strength 1, with {notes['steps']} steps, {guidance} and shift {notes['shift']:g}."


def _write_readme(folder: Path, notes: Mapping[str, Any], how: list[str]) -> None:
    def verbatim(text: str) -> str:  # indented, so that nothing in a user's text is read as Markdown
        return textwrap.indent(text, "    ", lambda line: True)

    paragraphs = [
        "# An adapter for ACE-Step 1.5",
        f"A {notes['kind']} adapter of rank {notes['rank']}, trained by Woodshed for {notes['step']} steps on:",
        verbatim(notes["model"]),
        "## Playback settings",
        f"{_playback(notes)} Its alpha is already folded into the weights.",
        *(["Put its trigger in the caption:", verbatim(notes["trigger"])] if notes["trigger"] else []),
        *(["A caption that it was trained with:", verbatim(notes["caption"])] if notes["caption"] else []),
        "The ACE-Step app also applies language-model planning and a wavelet correction (DCW) by default. "
        "Turn both off to hear what the previews played.",
        "## Loading it",
        "\n".join(f"- {line}" for line in how),
    ]
    text = "\n\n".join(paragraphs) + "\n"
    (folder / "README.md").write_text(text, encoding="utf-8", errors="backslashreplace")


@torch.no_grad()
def write_adapter(
    folder: Path, adapters: Adapters, settings: AceStepSettings, layout: Layout, step: int, caption: str = ""
) -> None:
    """Fill the empty `folder`. `adapters` go by official names; `caption` is a training song's, as an example."""
    layers = {name: formats.folded(module) for name, module in adapters.modules.items()}
    parts = {key for own in layers.values() for key in own}
    notes = {
        "model": Path(settings.model).name if Path(settings.model).is_absolute() else settings.model,
        "kind": settings.adapter,
        "rank": settings.rank,
        "step": step,
        "trigger": settings.trigger,
        "caption": caption,
        **asdict(layout.playback),
    }
    direct = [target for target, lacking in _LACKS.items() if not parts & lacking]
    if direct:
        layers = formats.with_filler(layers, lambda name: _base_weights(layout)[name])
    _save_peft(layers, folder, settings, notes)
    how = ["To hear it here, run `woodshed sample --model MODEL --adapter FOLDER --prompt TEXT --out song.wav`."]
    for target, line in _HOW.items():
        first = "" if target in direct else f"first run `woodshed export FOLDER --for {target} --out NEW`, then "
        how.append(line.format(first))
    _write_readme(folder, notes, how)


@torch.no_grad()
def convert(request: ExportRequest, source: Path, settings: AceStepSettings, watch: Watch) -> Written:
    """Write the adapter in `source` to the unused `request.out`, so that the target makes the same changes."""
    target, out = request.target, request.out
    single = out.suffix.lower() == ".safetensors"
    if target not in _HOW:
        raise SettingsError(
            "This adapter is for ACE-Step, whose layers Stable Audio does not have; "
            "export it for acestep, diffusers or comfyui.",
            "target",
        )
    if single and target == "acestep":
        raise SettingsError(f"The ACE-Step app loads a folder; give a name such as {out.with_suffix('')}.", "out")
    modules = read_adapter(source, argument="run")
    if not (notes := read_notes(adapter_file(source))):
        raise SettingsError(f"The adapter in {source} was not written by Woodshed; give one of its runs.", "run")
    notes["for"], how = target, _HOW[target].format("")
    stored = cache(lambda: _base_weights(fetch(settings.model, watch)))  # most conversions need no model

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
    else:
        layers = each(formats.diffusers_keys if target == "diffusers" else formats.comfyui_keys)
    tensors = {key: tensor for own in layers.values() for key, tensor in own.items()}
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with (new_file if single else new_folder)(out) as scratch:
            if target == "acestep":
                _save_for_app(formats.with_filler(layers, weight), scratch, settings, notes)
            else:
                name = formats.DIFFUSERS_FILE if target == "diffusers" else f"{out.name}.safetensors"
                _save(tensors, scratch if single else scratch / name, notes)
            if not single:
                _write_readme(scratch, notes, [how])
    except (OSError, SafetensorError) as error:
        raise WoodshedError(f"{out} can't be written ({error}); free some space or choose another place.") from None
    trigger = f" Its trigger is {notes['trigger']!r}." if notes["trigger"] else ""
    return Written(path=str(out), message=f"{how} {_playback(notes)}{trigger}")


def _save_for_app(layers: formats.Folded, folder: Path, settings: AceStepSettings, notes: Mapping[str, Any]) -> None:
    _save_peft(layers, folder, settings, notes)
    if any("lokr_w1" in own for own in layers.values()):  # versions of the app that know LoKr look for this first
        config = json.dumps(formats.lycoris_config(layers, settings.rank, settings.lokr_factor))
        _save(formats.lycoris_keys(layers, settings.rank), folder / formats.LYCORIS_FILE, notes, lokr_config=config)
