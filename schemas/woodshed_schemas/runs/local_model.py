"""What a model's path on this computer holds: which family's model, or else what it is and what to give instead."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..errors import SettingsError
from ..messages import setting
from ..models.acestep import VAE, VAE_MARKERS
from ..models.model_file import ModelFile
from ..models.planner import holds_planner
from ..models.weight_files import STEMS
from ..settings import FAMILIES

_NONE = "holds no ACE-Step, Stable Audio 3 or DDPM model"
_WHERE = "give the model's file from diffusion_models or checkpoints"
_ADAPTER_KEY = re.compile(r"lora_(A|B|up|down)|\.lokr_w|\.hada_w|\.M_xs$|\.diff$")
_SHARD = re.compile(r"-\d+-of-\d+$")
_MOST_LOOKED_AT = 100


def _family_of_folder(folder: Path) -> str | None:
    return next((family for family, kind in FAMILIES.items() if kind.holds_model(folder)), None)


def _usable(path: Path) -> bool:
    with suppress(SettingsError, OSError):
        return bool(_family_of_folder(path) if path.is_dir() else _family_of_file(ModelFile.read(path)))
    return False


def _family_of_file(file: ModelFile) -> str | None:
    return next((family for family, kind in FAMILIES.items() if kind.is_model(file)), None)


def _models_within(folder: Path) -> list[Path]:
    """As the ACE-Step app and ComfyUI keep them, from the program's own folder or one below it."""
    patterns = ["*/", "checkpoints/*/", "*.safetensors"]
    patterns += [f"{top}{inner}/*.safetensors" for top in ("", "*/") for inner in ("diffusion_models", "checkpoints")]
    found = (path for pattern in patterns for path in islice(sorted(folder.glob(pattern)), _MOST_LOOKED_AT))
    return [path for path in found if _usable(path)]


def model_in_folder(folder: Path) -> tuple[str, Path]:
    """The family, and the model's own path."""
    family = _family_of_folder(folder)
    if family:
        return family, folder
    inner = _models_within(folder)
    inner = [path for path in inner if not holds_planner(path)] or inner  # a planner is trained only when it is named
    # The ACE-Step app's checkpoints folder leaves no doubt while it holds one variant.
    if len(inner) == 1 and inner[0].is_dir() and (folder / VAE).is_dir():
        return model_in_folder(inner[0])
    if inner:
        choices = " or ".join(map(str, inner[:5]))
        raise SettingsError(f"{folder} is not itself a model; did you mean {choices}?", "model")
    raise SettingsError(f"{folder} {_NONE}; give the folder with its config and weights, or a model's file.", "model")


def _what_it_is(file: ModelFile) -> str:
    if any(map(_ADAPTER_KEY.search, file.shapes)):
        return (
            "is an adapter (a LoRA), not a model; give it as "
            + setting("adapter")
            + " or "
            + setting("init_adapter")
            + ", with the model it is for"
        )
    if _usable(file.path.parent.parent):
        return f"is one part of a model; give the folder {file.path.parent.parent}"
    if file.prefixes(*VAE_MARKERS):
        return f"is only a VAE; {_WHERE}, and the VAE will be found"
    if file.prefixes("embed_tokens.weight"):
        return f"is a text encoder or a planner, not the model that makes the music; {_WHERE}, or a planner's folder"
    return f"{_NONE}; give one that does, or a short name such as acestep"


def model_in_file(path: Path) -> tuple[str, Path]:
    """The family, and the model's own path: the folder, if the file is the weights of a whole one."""
    if path.suffix.lower() == ".gguf":
        raise SettingsError(f"{path} is a quantised GGUF file; give the bf16 or fp32 .safetensors file.", "model")
    if path.suffix.lower() not in (".safetensors", ".sft"):
        raise SettingsError(f"{path} is not a .safetensors file; give one, or the model's folder.", "model")
    file = ModelFile.read(path)
    if _SHARD.search(path.stem) or (path.stem in STEMS and _usable(path.parent)):
        family = _family_of_folder(path.parent)
        if family:
            return family, path.parent
        raise SettingsError(f"{path} is one shard of a model; give the model's folder, with its config.", "model")
    family = _family_of_file(file)
    if family:
        return family, path
    raise SettingsError(f"{path} {_what_it_is(file)}.", "model")
