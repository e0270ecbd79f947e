"""From a model's name to its files: on this computer, in the hub's cache, or downloaded."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from woodshed_schemas.protocol.canvas import UNET_WEIGHTS
from woodshed_schemas.settings.ddpm import unet_folder

from ...runtime.watch import Watch
from ...storage import locating
from ...storage.locating import Located, Wanted
from ..part_search import describe_sources
from .load import INDEX, schedule_file

_WEIGHTS = (UNET_WEIGHTS, "diffusion_pytorch_model.bin")  # the better first
_CONFIGS = (INDEX, "config.json", "unet/config.json", "scheduler_config.json", "scheduler/scheduler_config.json")


def _wanted(files: Mapping[str, int]) -> Wanted:
    """The configs, and one file of weights."""
    names = (f"{folder}{name}" for folder in ("unet/", "") for name in _WEIGHTS)
    return Wanted(_CONFIGS, [*_CONFIGS, *[name for name in names if name in files][:1]])


def _is_whole(folder: Path) -> bool:
    unet = unet_folder(folder)
    configs = unet / "config.json", schedule_file(folder)
    return all(config.is_file() for config in configs) and any((unet / name).is_file() for name in _WEIGHTS)


def locate(model: str, watch: Watch, *, weights: bool = True) -> Located[Path]:
    found = locating.locate(model, _is_whole, _wanted, watch, weights=weights)
    return replace(found, sources=describe_sources({"model": found.layout}))
