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

# How each begins the name of a layer in the transformer.
_OFFICIAL = "model."
_COMFYUI = "diffusion_model."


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


def has_comfyui_keys(file: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(file, "pt") as opened:  # the official reader says why not
        keys = opened.keys()
        return any(key.startswith(_COMFYUI) for key in keys)
    return False


def read_modules(file: Path, weights: Mapping[str, Tensor] | None) -> dict[str, Adapter]:
    """The adapter of each layer, by official name."""
    source = AdapterFile.read(describe(file), "adapter", "Stable Audio 3")
    return read_layers(source, lambda layer: [_OFFICIAL + layer.removeprefix(_COMFYUI)], weights)
