"""Playing an adapter of any kind, rank and layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from woodshed_schemas.models.adapters import adapter_file

from ...adapters import Adapters, playing
from ...adapters.layer import swap
from ...storage.cache import Cache
from . import comfyui
from .adapter_file import Saved, apply_saved, read_adapter
from .load import layer_weights
from .model import Network


def read_any(path: Path) -> Saved | Path:
    """An official adapter, or the file of one for ComfyUI, which can only be read beside the model."""
    file = adapter_file(path)
    return file if comfyui.has_comfyui_keys(file) else read_adapter(file)


def _apply(network: Network, saved: Saved | Path, cache: Cache) -> Adapters:
    if isinstance(saved, Saved):
        return apply_saved(network, saved, cache)
    layers = network.layers()
    stored = layer_weights(network.layout)
    modules = comfyui.read_modules(saved, {name: stored[name] for name in layers})
    for name, module in modules.items():
        swap(layers[name], module)
    return Adapters(layers, modules)


@contextmanager
def playing_adapter(network: Network, saved: Saved | Path | None, strength: float, cache: Cache) -> Iterator[None]:
    """The network stays loaded, so it is left as it was even if the adapter is refused half way."""
    with playing(network.layers(), {}):
        try:
            if saved:
                _apply(network, saved, cache).set_strength(strength)
            yield
        finally:
            for layer in network.layers().values():
                if getattr(layer, "adapter", None):
                    swap(layer, None)
