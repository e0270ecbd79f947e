"""The adapter file that ComfyUI loads: it matches none of the official keys."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.stable_audio import not_an_adapter

from ...adapters import Adapter, Tensors, fits
from ...adapters.comfyui import assembled, comfyui_gain, needs_weight, with_lengths
from ..export_files import read_notes

# How each begins the name of a layer in the transformer.
_OFFICIAL = "model."
_COMFYUI = "diffusion_model."
_KEY = re.compile(r"diffusion_model\.(?P<layer>.+)\.(?P<part>lora_A|lora_B|dora_scale|diff|alpha)(?:\.weight)?")


def can_adapt(layer: str) -> bool:
    """The duration embedder lies outside ComfyUI's `diffusion_model`."""
    return layer.startswith(_OFFICIAL)


def layer_keys(layer: str, adapter: Adapter, weight: Callable[[str], Tensor], *, compact: bool) -> Tensors:
    """The scale is folded in, and ComfyUI takes it as 1 when there is no `alpha`."""
    if needs_weight(adapter):
        own = with_lengths(adapter, weight(layer), compact=compact)
    else:
        up, down = adapter.factors()
        own = {"lora_A": down, "lora_B": up}
    stem = _COMFYUI + layer.removeprefix(_OFFICIAL)
    return {f"{stem}.{part}{'.weight' if part.startswith('lora') else ''}": tensor for part, tensor in own.items()}


def find_file(path: Path) -> Path | None:
    """`path`, or the one file in that folder, if it has ComfyUI's keys."""
    files = list(path.glob("*.safetensors")) if path.is_dir() else [path]
    if len(files) == 1 and files[0].is_file():
        with suppress(OSError, SafetensorError), safe_open(files[0], "pt") as opened:  # the official reader says why
            keys = opened.keys()
            return files[0] if any(key.startswith(_COMFYUI) for key in keys) else None
    return None


@torch.no_grad()
def read_modules(file: Path, weights: Mapping[str, Tensor]) -> dict[str, Adapter]:
    """The adapter of each layer, by official name. Every tensor must fit `weights`, or the file is refused."""
    grouped: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in load_file(file).items():
        if not (found := _KEY.fullmatch(key)) or not tensor.isfinite().all():
            raise not_an_adapter(file, "adapter")
        grouped[_OFFICIAL + found["layer"]][found["part"]] = tensor.float()
    modules = {}
    for layer, own in grouped.items():
        try:
            scale = own.pop("alpha").item() / len(own["lora_A"]) if "alpha" in own else 1.0
            module = modules[layer] = assembled(own, scale)
            corrected = "dora_scale" in own and read_notes(file).get("for") == "comfyui"
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ZeroDivisionError):
            raise not_an_adapter(file, "adapter") from None
        if layer not in weights or not fits(module.tensors(), weights[layer].shape):
            problem = f"The adapter {file} does not fit this model at {layer[:200]}; use the model that made it."
            raise SettingsError(problem, "adapter")
        if corrected:
            module.tensors()["magnitude_r"].data /= comfyui_gain(module, weights[layer])
    return modules
