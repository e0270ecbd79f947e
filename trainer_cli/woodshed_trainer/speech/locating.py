"""Where the speech model's files are, and what is still to be downloaded."""

import json
import os
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.models.names import HUB_ID
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.settings.songs import SPEECH_MODEL, SPEECH_MODEL_VARIABLE

from ..runtime.watch import Watch
from ..storage import locating
from ..storage.locating import Located, Wanted

ARGUMENT = "speech_model"
_SMALL_FILES = ("config.json", "generation_config.json", "tokenizer.json")
_FILES = (*_SMALL_FILES, "model.safetensors", "model.safetensors.index.json", "model-*.safetensors")


def chosen(model: str | None) -> str:
    return model or os.environ.get(SPEECH_MODEL_VARIABLE) or SPEECH_MODEL


def refusal(cause: str) -> SettingsError:
    remedy = "set " + setting(ARGUMENT) + f" to Whisper's folder, or to a hub id like {SPEECH_MODEL}."
    return SettingsError(f"{cause}; " + remedy, ARGUMENT)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise refusal(f"{path} is missing or damaged") from None


def read_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    if config.get("model_type") != "whisper":
        raise refusal(f"{folder} is not a Whisper model")
    return config


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _SMALL_FILES) and bool(weight_files(folder))


def may_ask_hub(model: str) -> bool:
    """Whether `locate` may need the network."""
    return bool(HUB_ID.fullmatch(model)) and not (os.path.isdir(model) or constants.HF_HUB_OFFLINE)


def locate(model: str, watch: Watch, *, weights: bool = True) -> Located[Path]:
    """Without `weights`, only its config is downloaded."""
    if not (os.path.isdir(model) or HUB_ID.fullmatch(model)):
        raise refusal(f"There is no folder {model}")
    if weights:
        locate(model, watch, weights=False)  # so that another kind of model is refused before its weights come
    found = locating.locate(model, _is_whole, lambda files: Wanted(["config.json"], _FILES), watch, weights=weights)
    read_config(found.layout)
    return found
