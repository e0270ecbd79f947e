"""A DDPMPipeline on disk: finding one, reading it strictly, and writing one."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers import DDPMScheduler, UNet2DModel

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import new_file, new_folder
from woodshed_schemas.pictures.canvas import UNET_WEIGHTS
from woodshed_schemas.settings.ddpm import unet_folder

from ...runtime.watch import Watch
from ...storage.hub import download, local_copy, repo_files, still_to_download
from ..gathering import whereabouts

Config = dict[str, Any]

_INDEX = "model_index.json"
_WEIGHTS = (UNET_WEIGHTS, "diffusion_pytorch_model.bin")  # the better first
_CONFIGS = (_INDEX, "config.json", "unet/config.json", "scheduler_config.json", "scheduler/scheduler_config.json")


def _hub_weights(repo: str, watch: Watch) -> list[str]:
    """The one weights file to fetch."""
    files = repo_files(repo, watch)
    names = (f"{folder}{name}" for folder in ("unet/", "") for name in _WEIGHTS)
    return [name for name in names if name in files][:1]


def _is_whole(folder: Path) -> bool:
    unet = unet_folder(folder)
    configs = unet / "config.json", schedule_file(folder)
    return all(config.is_file() for config in configs) and any((unet / name).is_file() for name in _WEIGHTS)


def _here(model: str) -> Path | None:
    return Path(model) if os.path.isdir(model) else local_copy(model, _is_whole)


def locate(model: str, watch: Watch, *, weights: bool = True) -> Path:
    folder = _here(model) or download(model, [*_CONFIGS, *(_hub_weights(model, watch) if weights else ())], watch)
    if weights:
        watch.note(whereabouts({"model": folder}))
    return folder


def bytes_to_download(model: str, watch: Watch) -> int:
    return 0 if _here(model) else sum(still_to_download(model, _hub_weights(model, watch), watch).values())


def _read_config(path: Path) -> Config:
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        return {name: value for name, value in stored.items() if not name.startswith("_")}
    except (OSError, ValueError, AttributeError):
        raise SettingsError(f"{path} is missing or damaged; copy the model again.", "model") from None


def unet_config(folder: Path) -> Config:
    """Complete, with diffusers' defaults for what the file leaves out."""
    stored = _read_config(unet_folder(folder) / "config.json")
    try:
        with torch.device("meta"):
            built = UNet2DModel.from_config(stored)
    except (ValueError, TypeError, LookupError) as error:
        raise SettingsError(f"{folder} describes no UNet2DModel ({error}); choose a DDPM pipeline.", "model") from None
    config = {name: value for name, value in built.config.items() if not name.startswith("_")}
    if (config["in_channels"], config["out_channels"]) != (3, 3) or built.class_embedding is not None:
        raise SettingsError(f"{folder} is no unconditional model of RGB pictures; choose one that is.", "model")
    return config


def schedule_file(folder: Path) -> Path:
    return (folder / "scheduler" if (folder / "scheduler").is_dir() else folder) / "scheduler_config.json"


def read_schedule(folder: Path) -> DDPMScheduler:
    config = _read_config(schedule_file(folder))
    if "beta_schedule" not in config:
        raise SettingsError(f"{folder} was not trained on a DDPM noise schedule; choose a model that was.", "model")
    return DDPMScheduler.from_config(config)


def read_weights(unet: Path) -> dict[str, torch.Tensor]:
    """Through diffusers, which knows the names that attention layers had in its early releases."""
    try:
        loaded, report = UNet2DModel.from_pretrained(
            unet, output_loading_info=True, use_safetensors=(unet / UNET_WEIGHTS).exists() or None
        )
    except Exception as error:  # a damaged file raises a different kind for each format
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise SettingsError(f"The weights in {unet} can't be read ({cause}); copy them again.", "model") from error
    for kind in ("missing", "unexpected"):
        if names := report[f"{kind}_keys"]:
            raise SettingsError(f"The weight {min(names)} is {kind} in {unet}; copy the model again.", "model")
    return loaded.state_dict()


def write_pipeline(folder: Path, unet: UNet2DModel, schedule: DDPMScheduler) -> None:
    unet.save_pretrained(folder / "unet", max_shard_size="1000GB")
    schedule.save_pretrained(folder / "scheduler")
    index = {
        "_class_name": "DDPMPipeline",
        "_diffusers_version": diffusers.__version__,
        "scheduler": ["diffusers", "DDPMScheduler"],
        "unet": ["diffusers", "UNet2DModel"],
    }
    (folder / _INDEX).write_text(json.dumps(index, indent=2) + "\n", encoding="utf-8")


def publish(source: Path, run: Path) -> None:
    """Make `run` itself the pipeline in `source`. The index comes last, as it marks a whole pipeline."""
    for part in ("unet", "scheduler"):
        with new_folder(run / part) as scratch:
            for file in (source / part).iterdir():
                try:
                    os.link(file, scratch / file.name)
                except OSError:  # a file system without hard links
                    shutil.copyfile(file, scratch / file.name)
    with new_file(run / _INDEX) as scratch:
        shutil.copyfile(source / _INDEX, scratch)
