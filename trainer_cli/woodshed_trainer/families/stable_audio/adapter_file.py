"""The official adapter format: float16 safetensors, with a `lora_config` among its metadata."""

import json
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.adapter_header import check_summable, describe
from woodshed_schemas.models.adapter_keys import unwrapped
from woodshed_schemas.models.adapters import adapter_file
from woodshed_schemas.models.stable_audio import (
    BASES,
    JOINT,
    AdapterHeader,
    describe_adapter,
    not_an_adapter,
    read_adapter_header,
)
from woodshed_schemas.settings import StableAudioSettings

from ...adapters import Adapter, Adapters, Recipe, Tensors, Weights, attach, leading_bases
from ...adapters.summing import rank_of, summed
from ...storage.cache import Cache
from ..export_files import save_with_notes, settings_notes
from . import comfyui, keys
from .layout import Layout
from .load import layer_weights
from .model import Network

_UNREADABLE = (OSError, RuntimeError, EOFError, pickle.UnpicklingError, zipfile.BadZipFile, SafetensorError)
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError)


def _as_fp16(tensor: Tensor) -> Tensor:
    limit = torch.finfo(torch.float16).max
    return tensor.clamp(-limit, limit).half()


@contextmanager
def swapped_in(adapters: Adapters, weights: Weights | None = None, source: object = None) -> Iterator[None]:
    """Within this, the adapters hold `weights`; by default their own, rounded as the file will round them."""
    parameters = [p for module in adapters.modules.values() for p in module.parameters()]
    exact = [parameter.data for parameter in parameters]
    try:
        for parameter in parameters:
            parameter.data = _as_fp16(parameter.data).float()
        if weights is not None:
            adapters.load(weights, source)
        yield
    finally:
        for parameter, data in zip(parameters, exact, strict=True):
            parameter.data = data


def _officially_matched(patterns: Sequence[str], names: Sequence[str]) -> set[str]:
    """The official loader takes `[0-1]` for the text 0 or the text 1, so it also finds layer 10."""

    def numbers(found: re.Match[str]) -> str:
        low, high = sorted(map(int, found.groups()))
        return f"({'|'.join(map(str, range(low, high + 1)))})" if high < 1000 else "(?!)"

    expressions = [re.sub(r"\\\[(\d+)\\-(\d+)\\\]", numbers, re.escape(pattern.strip())) for pattern in patterns]
    return {name for name in names if any(re.search(expression, name) for expression in expressions)}


def write_adapter(file: Path, adapters: Adapters, settings: StableAudioSettings, all_layers: Sequence[str]) -> None:
    """The patterns are spelled out as names wherever the official loader would pick other layers from them."""
    include = settings.include
    exclude = settings.effective_exclude
    picked = _officially_matched(include or [""], all_layers) - _officially_matched(exclude, all_layers)
    if picked != adapters.modules.keys():
        include = tuple(adapters.modules)
        exclude = ()
    config = {
        "rank": settings.rank,
        "alpha": settings.effective_alpha,
        "adapter_type": "dora-rows" if settings.adapter == "dora" else settings.adapter,
        "dropout": settings.dropout,
        "include": include or None,  # an empty list would match nothing
        "exclude": exclude or None,
    }
    rounded = {layer: {name: _as_fp16(t) for name, t in own.items()} for layer, own in adapters.weights().items()}
    tensors = official_keys(rounded, settings.adapter)
    save_with_notes(tensors, file, settings_notes(settings), lora_config=json.dumps(config))


def official_keys(weights: Weights, kind: str) -> Tensors:
    return {
        layer + JOINT + (name if "bora" in kind else re.sub("^magnitude_.", "magnitude", name)): tensor
        for layer, own in weights.items()
        for name, tensor in own.items()
    }


def official_config(header: AdapterHeader) -> str:
    """The `lora_config` of an adapter that no run's settings describe."""
    return json.dumps(
        {"rank": header.rank, "alpha": header.alpha, "adapter_type": header.kind, "include": header.layers}
    )


@dataclass(frozen=True)
class Saved:
    file: Path
    header: AdapterHeader
    weights: dict[str, Tensors]

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.header.kind, self.header.rank, self.header.alpha)

    def rescaled(self, scale: float) -> Weights:
        """The same change to the model, for adapters that multiply theirs by `scale`."""
        gain = self.recipe.scale / scale
        return {
            layer: {name: tensor * gain if name in ("lora_B", "M_xs") else tensor for name, tensor in own.items()}
            for layer, own in self.weights.items()
        }


def as_saved(file: Path, modules: Mapping[str, Adapter]) -> Saved:
    """Plain LoRAs of one rank, with their scale folded in."""
    weights = {name: module.tensors() for name, module in modules.items()}
    rank = rank_of(modules)
    return Saved(file, AdapterHeader("lora", rank, rank, tuple(weights), selective=True), weights)


def _from_comfyui(file: Path, argument: str) -> Saved:
    check_summable(describe(file, argument), argument, "put back into the official format")
    return as_saved(file, summed([(comfyui.read_modules(file, None), 1)]))


def read_adapter(path: Path, argument: str = "adapter") -> Saved:
    file = adapter_file(path, argument)
    if comfyui.has_comfyui_keys(file):
        return _from_comfyui(file, argument)
    weights: dict[str, Tensors] = {}
    try:
        if file.suffix == ".safetensors":
            header = read_adapter_header(file, argument)
            tensors = load_file(file)
        else:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            tensors = checkpoint["state_dict"]
            header = describe_adapter(checkpoint.get("lora_config", {}), {k: t.shape for k, t in tensors.items()})
    except _UNREADABLE + _MISSHAPEN:
        raise not_an_adapter(file, argument) from None
    for key, tensor in tensors.items():
        layer, _, name = unwrapped(key).partition(JOINT)
        if name == "magnitude":
            name += "_c" if "cols" in header.kind else "_r"
        weights.setdefault(layer, {})[name] = tensor.flatten().float() if "magnitude" in name else tensor.float()
    return Saved(file, header, weights)


def model_bases(layout: Layout, layers: Sequence[str], rank: int, cache: Cache) -> Weights:
    """From the weights as stored, so that training and playing agree whatever their precision."""
    given: Mapping[str, Tensors] = {}
    file = layout.folder / BASES
    if file.is_file():
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
            given = {keys.layer_name(key): dict(pair) for key, pair in stored.items()}
        except _UNREADABLE + _MISSHAPEN:
            raise SettingsError(f"{file} is damaged; download it again, or remove it.", "model") from None
    named = layer_weights(layout)
    return leading_bases({name: named[name] for name in layers}, rank, cache, given)


def adapt(network: Network, names: Sequence[str], recipe: Recipe, cache: Cache) -> Adapters:
    layers = network.layers()
    bases = model_bases(network.layout, names, recipe.rank, cache) if recipe.needs_bases else None
    return attach({name: layers[name] for name in names}, recipe, bases)


def apply_saved(network: Network, saved: Saved, cache: Cache) -> Adapters:
    """Every tensor of the file is used, or the file is refused."""
    unknown = saved.weights.keys() - network.layers().keys()
    if unknown:
        raise SettingsError(
            f"The adapter {saved.file} changes {min(unknown)}, which this model lacks; use the model that made it.",
            "adapter",
        )
    adapters = adapt(network, list(saved.weights), saved.recipe, cache)
    adapters.load(saved.weights, saved.file)
    return adapters
