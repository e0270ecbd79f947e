"""From a model's name to its files: on this computer, in the hub's cache, or downloaded."""

import os
from pathlib import Path

from woodshed_schemas.protocol.canvas import UNET_WEIGHTS
from woodshed_schemas.settings.ddpm import unet_folder

from ...runtime.watch import Watch
from ...storage.hub import download, local_copy, repo_files, still_to_download
from ..gathering import describe_sources
from .load import INDEX, schedule_file

_WEIGHTS = (UNET_WEIGHTS, "diffusion_pytorch_model.bin")  # the better first
_CONFIGS = (INDEX, "config.json", "unet/config.json", "scheduler_config.json", "scheduler/scheduler_config.json")


def _hub_weights(repo: str, watch: Watch) -> list[str]:
    """The one weights file to fetch."""
    files = repo_files(repo, watch)
    names = (f"{folder}{name}" for folder in ("unet/", "") for name in _WEIGHTS)
    return [name for name in names if name in files][:1]


def _is_whole(folder: Path) -> bool:
    unet = unet_folder(folder)
    configs = unet / "config.json", schedule_file(folder)
    return all(config.is_file() for config in configs) and any((unet / name).is_file() for name in _WEIGHTS)


def _here(model: str, watch: Watch) -> Path | None:
    return Path(model) if os.path.isdir(model) else local_copy(model, _is_whole, watch)


def locate(model: str, watch: Watch, *, weights: bool = True) -> Path:
    folder = _here(model, watch)
    if not folder:
        folder = download(model, [*_CONFIGS, *(_hub_weights(model, watch) if weights else ())], watch)
    if weights:
        watch.note(describe_sources({"model": folder}))
    return folder


def bytes_to_download(model: str, watch: Watch) -> int:
    return 0 if _here(model, watch) else sum(still_to_download(model, _hub_weights(model, watch), watch).values())
