"""Reading a planner's adapter, as Woodshed or PEFT wrote it, or as ComfyUI takes it."""

from contextlib import AbstractContextManager
from pathlib import Path

from woodshed_schemas.models.adapter_header import PLANNER

from ....adapters import Adapter, Layer, adaptable, playing
from ..adapter_file import read_adapter
from .model import Planner


def planner_layers(model: Planner) -> dict[str, Layer]:
    """Every layer that an adapter can be on: the projections of attention and the MLP."""
    return {name: layer for name, layer in adaptable(model).items() if name.startswith("layers.")}


def read_planner_adapter(path: Path, model: Planner, argument: str = "planner_adapter") -> dict[str, Adapter]:
    """By layer. It must fit `model`, which needs no weights for that."""
    weights = {name: layer.weight for name, layer in planner_layers(model).items()}
    return read_adapter(path, weights, argument, PLANNER)


def playing_planner_adapter(
    model: Planner, path: Path, strength: float = 1, argument: str = "planner_adapter"
) -> AbstractContextManager[None]:
    """Within this, `model` plays the adapter at `path` and no other."""
    return playing(planner_layers(model), read_planner_adapter(path, model, argument), strength)
