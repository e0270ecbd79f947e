"""What can be learned from Stable Audio 3's files without a tensor library, so that mistakes are refused at once."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from ..errors import SettingsError
from .adapter_keys import unwrapped
from .adapters import Kind
from .model_file import ModelFile, names_of, read_header

CONFIG = "model_config.json"
WEIGHTS = "model.safetensors"
TEXT_FOLDER = "t5gemma-b-b-ul2"
BASES = "svd_bases.pt"
MARKER = "conditioner.conditioners.prompt.padding_embedding"  # a key that Stable Audio Open lacks
DIFFUSERS_PARTS = ("transformer", "duration_embedder", "vae", "text_encoder")
_SIZES = {"medium": "medium", "sfx": "small-sfx", "small": "small-music"}  # by the first word that a name has
_BASE = re.compile(r"(?<![a-z])base(?![a-z])")
JOINT = ".parametrizations.weight.0."  # in an adapter's keys, between the layer's name and the tensor's


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError):
        config = None
    if not isinstance(config, dict):
        raise SettingsError(f"{path} is missing or damaged; download the model again.", "model")
    return config


def objective_of(folder: Path) -> str:
    """What the model in `folder` predicts. `rf_denoiser` marks a distilled one."""
    if not (folder / CONFIG).is_file():
        scheduler = folder / "scheduler" / "scheduler_config.json"
        distilled = scheduler.is_file() and read_config(scheduler).get("stochastic_sampling")
        return "rf_denoiser" if distilled else "rectified_flow"
    try:
        diffusion = read_config(folder / CONFIG)["model"]["diffusion"]
        if "inpaint_mask" in diffusion["local_add_cond_ids"]:
            return diffusion.get("diffusion_objective", "v")
    except (KeyError, TypeError):
        pass
    raise SettingsError(f"{folder / CONFIG} is not a Stable Audio 3 model's; choose one that is.", "model")


def holds_whole_model(folder: Path) -> bool:
    """In the official or the diffusers layout. A part of one is refused."""
    if (folder / CONFIG).is_file():
        objective_of(folder)
        needed = [WEIGHTS]
        if (folder / TEXT_FOLDER).exists():  # without it, the copy that the config names is downloaded
            needed += [f"{TEXT_FOLDER}/{name}" for name in ("config.json", "*.safetensors", "tokenizer*")]
    elif (folder / "duration_embedder").is_dir():
        needed = [f"{part}/{name}" for part in DIFFUSERS_PARTS for name in ("config.json", "*.safetensors")]
        needed.append("tokenizer/tokenizer*")
    elif (folder / TEXT_FOLDER).is_dir():
        needed = [CONFIG]
    else:
        return False
    for pattern in needed:
        if not any(path.is_file() for path in folder.glob(pattern)):
            raise SettingsError(f"{folder} lacks {pattern}; download the whole model.", "model")
    return True


def repo_of(file: Path) -> str | None:
    """The official repository that a model's file is named after. None if the config beside it must tell."""
    for name in names_of(file):
        size = next((size for word, size in _SIZES.items() if word in name), None)
        if size:
            return f"stabilityai/stable-audio-3-{size}{'-base' if _BASE.search(name) else ''}"
    if (file.parent / CONFIG).is_file():
        return None
    raise SettingsError(
        f"The name of {file} doesn't say which Stable Audio 3 model it is, and its weights can't; put small_music, "
        f"small_sfx or medium in its name, with base unless it is distilled, or its {CONFIG} beside it.",
        "model",
    )


def is_model_file(file: ModelFile) -> bool:
    if MARKER not in file.shapes:
        return False
    file.refuse_quantised("")
    repo_of(file.path)
    return True


@dataclass(frozen=True)
class AdapterHeader:
    kind: str
    rank: int
    alpha: float
    layers: tuple[str, ...]  # official names
    selective: bool  # made with include or exclude


def not_an_adapter(file: Path, argument: str) -> SettingsError:
    return SettingsError(f"{file} is damaged, or is not a Stable Audio 3 adapter; choose one that is.", argument)


def describe_adapter(config: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]) -> AdapterHeader:
    """As the official loader reads a `lora_config`. Raises ValueError for one that it could not use."""
    kind = config.get("adapter_type", "lora")
    if kind == "dora":  # old files say which way by the shape of their magnitudes
        by_column = any(key.endswith(".magnitude") and len(s) == 2 and s[0] == 1 for key, s in shapes.items())
        kind = "dora-cols" if by_column else "dora-rows"
    rank = int(config.get("rank") or min(s[0] for key, s in shapes.items() if key.endswith(("lora_A", "M_xs"))))
    alpha = float(rank if config.get("alpha") is None else config["alpha"])
    known = kind != "lokr" and kind in get_args(Kind)
    if not (known and rank > 0 and math.isfinite(alpha) and shapes and all(JOINT in key for key in shapes)):
        raise ValueError("not an adapter")
    layers = tuple(dict.fromkeys(unwrapped(key).partition(JOINT)[0] for key in shapes))
    return AdapterHeader(kind, rank, alpha, layers, bool(config.get("include") or config.get("exclude")))


def read_adapter_header(file: Path, argument: str) -> AdapterHeader:
    try:
        header = read_header(file)
        config = json.loads(header.pop("__metadata__", {}).get("lora_config", "{}"))
        return describe_adapter(config, {key: tensor["shape"] for key, tensor in header.items()})
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        raise not_an_adapter(file, argument) from None
