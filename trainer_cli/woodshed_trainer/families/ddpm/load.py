"""Reading a DDPMPipeline strictly."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from diffusers import DDPMScheduler, UNet2DModel

from woodshed_schemas.errors import SettingsError, first_line
from woodshed_schemas.protocol.canvas import UNET_WEIGHTS
from woodshed_schemas.settings.ddpm import unet_folder

Config = dict[str, Any]
INDEX = "model_index.json"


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
        cause = first_line(error)
        raise SettingsError(f"The weights in {unet} can't be read ({cause}); copy them again.", "model") from error
    for kind in ("missing", "unexpected"):
        names = report[f"{kind}_keys"]
        if names:
            raise SettingsError(f"The weight {min(names)} is {kind} in {unet}; copy the model again.", "model")
    return loaded.state_dict()


def starting_unet(config: Config, pretrained: Path | None, seed: int) -> UNet2DModel:
    """The model at step 0, the same whenever it is asked for."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        unet = UNet2DModel.from_config(config)
        if not pretrained:
            return unet
        saved = read_weights(unet_folder(pretrained))
    dropped = len(unet_config(pretrained)["block_out_channels"]) - len(config["block_out_channels"])
    for name, weight in unet.state_dict().items():
        stored = saved.get(re.sub(r"(?<=^up_blocks\.)\d+", lambda index: str(int(index[0]) + dropped), name))
        if stored is not None and stored.shape == weight.shape:  # always, unless levels were dropped
            weight.copy_(stored)
    return unet
