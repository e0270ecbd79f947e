"""The adapter that a run leaves, and `woodshed export`: a merged planner, or ComfyUI's keys."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import split_state_dict_into_shards_factory
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import read_json
from woodshed_schemas.models.adapter_header import ADAPTS, PLANNER
from woodshed_schemas.models.adapters import PEFT_CONFIG, PEFT_FILE
from woodshed_schemas.models.planner import PREFIX
from woodshed_schemas.settings import PlannerSettings

from ...adapters import Adapter, Adapters
from ...adapters.comfyui import needs_weight
from ...adapters.summing import rank_of, summed
from ...modeling.mapped import read_weights, release_pages
from ...runtime.watch import Watch
from ..acestep import export_formats as formats
from ..acestep.adapter_file import read_adapter
from ..acestep.peft_layout import peft_keys
from ..acestep.planner.adapter_file import read_planner_adapter
from ..acestep.planner.locating import DESCRIPTIONS, locate_planner
from ..acestep.planner.model import empty_planner, own_name
from ..export_files import (
    copy_without_paths,
    save_tensors,
    save_with_notes,
    settings_notes,
)
from ..exporting import Converted, Export, Terms
from ..readme import Card, Notes, write_readme
from .readme import advice

_SIZES = {1024: "0.6B", 2048: "1.7B", 2560: "4B"}  # by width
_SHARD_BYTES = 2 * 10**9  # one is in memory at a time


@torch.no_grad()
def write_adapter(folder: Path, adapters: Adapters, settings: PlannerSettings, step: int) -> None:
    """Fill the empty `folder`, as PEFT would around `Qwen3ForCausalLM`."""
    notes = {ADAPTS: PLANNER, **settings_notes(settings), "step": step}
    _save_peft(folder, adapters.modules, notes)
    write_readme(folder, advice(notes), settings.players, direct=(), card=Card(settings))


def _save_peft(folder: Path, modules: Mapping[str, Adapter], notes: Notes) -> None:
    layers = {name: formats.folded(module) for name, module in modules.items()}
    save_tensors(peft_keys(layers, "base_model.model.model.{}".format), folder / PEFT_FILE, notes)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": notes["rank"],
        "lora_alpha": notes["rank"],
        "target_modules": sorted(layers),
        "inference_mode": True,
    }
    (folder / PEFT_CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


@torch.no_grad()
def _write_merged(
    base: Path, modules: Mapping[str, Adapter], notes: Mapping[str, Any], folder: Path, watch: Watch, *, compact: bool
) -> None:
    """Under the base's own keys. Changed weights are in float32, since bf16 would round much of the change away."""
    stored = read_weights(base)
    adapted = {key: module for key in stored if (module := modules.get(own_name(key).removesuffix(".weight")))}

    def dtype(key: str) -> torch.dtype:
        return torch.float32 if key in adapted and not compact else stored[key].dtype

    def merged(key: str) -> Tensor:
        watch.check()
        if key not in adapted:
            return stored[key]
        weight = (stored[key].float() + adapted[key].change(stored[key])).to(dtype(key))
        release_pages(stored[key])
        return weight

    split = split_state_dict_into_shards_factory(
        {key: weight.numel() * dtype(key).itemsize for key, weight in stored.items()},
        get_storage_size=int,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=_SHARD_BYTES,
    )
    for done, (name, keys) in enumerate(split.filename_to_tensors.items()):
        watch.phase("save", done, len(split.filename_to_tensors), name)
        save_with_notes({key: merged(key) for key in keys}, folder / name, notes, format="pt")
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n", encoding="utf-8")
    for name in DESCRIPTIONS:
        if (base / name).is_file():
            copy_without_paths(base / name, folder / name)


def _naming_advice(out: Path, size: str) -> list[str]:
    """The app lists a planner by the start of its name, and budgets memory by the size in it."""
    if out.name.startswith(PREFIX + size):
        return []
    name = PREFIX + "-".join(filter(None, (size, out.name.removeprefix(PREFIX))))
    return [f"The app needs it under a name such as {name}, so rename it."]


def _comfyui_prefix(size: str) -> str:
    if size == "0.6B":
        raise SettingsError("ComfyUI can't plan with the 0.6B planner; export it for acestep.", "target")
    return f"text_encoders.{'qwen3_4b' if size == '4B' else 'qwen3_2b'}.transformer.model."


def _read(export: Export[PlannerSettings]) -> tuple[Path, dict[str, Adapter], str]:
    """The planner's folder, the adapter, and the planner's size."""
    base = locate_planner(export.settings.model, export.watch, weights=True, argument="run").layout
    model = empty_planner(read_json(base / "config.json"))
    return base, read_planner_adapter(export.source, model, "run"), _SIZES.get(model.config.hidden_size, "")


def for_app(export: Export[PlannerSettings]) -> Converted:
    base, modules, size = _read(export)
    notes = {ADAPTS: PLANNER, **export.notes()}
    save = partial(_write_merged, base, modules, notes, watch=export.watch, compact=export.compact)
    return Converted(save, advice(notes), _naming_advice(export.out, size))


@torch.no_grad()
def for_comfyui(export: Export[PlannerSettings]) -> Converted:
    modules = read_adapter(export.source, argument="run", model=PLANNER)
    if any(map(needs_weight, modules.values())):
        raise SettingsError("ComfyUI's versions disagree about a planner's DoRA; export it for acestep.", "target")
    notes = {ADAPTS: PLANNER, **export.notes(), "for": "comfyui"}
    name, module = next(iter(modules.items()))
    up, down = module.factors()
    width = len(up) if name.endswith(("o_proj", "down_proj")) else down.shape[1]
    prefix = _comfyui_prefix(_SIZES.get(width, ""))
    layers = {prefix + name: formats.folded(module) for name, module in modules.items()}
    return Converted(export.one_file(peft_keys(layers, str), notes), advice(notes))


def blend(terms: Terms[PlannerSettings], into: Export[PlannerSettings], folder: Path) -> None:
    def read(term: Export[PlannerSettings]) -> dict[str, Adapter]:
        if into.without_base:
            return read_adapter(term.source, argument="adapters", model=PLANNER)
        base = locate_planner(into.settings.model, into.watch, weights=False).layout
        return read_planner_adapter(term.source, empty_planner(read_json(base / "config.json")), "adapters")

    modules = summed([(read(term), strength) for term, strength in terms])
    notes = {ADAPTS: PLANNER, **into.known, "rank": rank_of(modules)}
    _save_peft(folder, modules, notes)
    write_readme(folder, advice(notes), into.settings.players, direct=())
