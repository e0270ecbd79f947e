"""The adapter file that ComfyUI loads: it matches none of the official keys."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from woodshed_schemas.models.adapter_header import describe

from ...adapters import Adapter, Tensors
from ...adapters.comfyui import needs_weight, with_lengths
from ..adapter_reading import AdapterFile, read_layers
from .export_layout import COMFYUI, OFFICIAL, comfyui_keys


def layer_keys(layer: str, adapter: Adapter, weight: Callable[[str], Tensor], *, compact: bool) -> Tensors:
    """The scale is folded in, and ComfyUI takes it as 1 when there is no `alpha`."""
    if needs_weight(adapter):
        own = with_lengths(adapter, weight(layer), compact=compact)
    else:
        up, down = adapter.factors()
        own = {"lora_A": down, "lora_B": up}
    return comfyui_keys(layer, own)


def has_comfyui_keys(file: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(file, "pt") as opened:  # the official reader says why not
        keys = opened.keys()
        return any(key.startswith(COMFYUI) for key in keys)
    return False


def read_modules(file: Path, weights: Mapping[str, Tensor] | None) -> dict[str, Adapter]:
    """The adapter of each layer, by official name."""
    source = AdapterFile.read(describe(file), "adapter", "Stable Audio 3")
    return read_layers(source, lambda layer: [OFFICIAL + layer.removeprefix(COMFYUI)], weights)
