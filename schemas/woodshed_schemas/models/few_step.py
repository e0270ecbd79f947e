"""The few-step model that plays another's adapters: ACE-Step's turbo, or Stable Audio's distilled one."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import SettingsError
from ..messages import setting
from . import acestep, stable_audio
from .model_file import ModelFile

_XL = re.compile(r"(?<![a-z])xl", re.IGNORECASE)
_BASE = re.compile(r"[-_ ]base(?![a-z])", re.IGNORECASE)
_ACESTEP_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers")
_XL_WIDTH = 2560


class _Model(NamedTuple):
    few_steps: bool
    size: object  # equal for models that play the same adapters
    published: str | None  # the few-step model of that size on the hub

    def plays_for(self, other: "_Model") -> bool:
        named_alike = self.published == other.published or None in (self.published, other.published)
        return self.few_steps and self.size == other.size and named_alike


def _turbo(*, xl: bool) -> str:
    return "acestep-xl-turbo" if xl else "acestep-turbo"


def _acestep_at(path: Path) -> _Model | None:
    if path.is_file():
        file = ModelFile.read(path)
        if not acestep.is_model_file(file):
            return None
        variant = acestep.variant_of(file)
        size = file.under(acestep.decoder_prefix(file))[acestep.DECODER_MARKER]
        return _Model("turbo" in variant, size, _turbo(xl=variant.startswith("xl")))
    if not acestep.holds_whole_model(path):
        return None
    config = acestep.read_json(acestep.Folders.around(path).transformer / "config.json")
    width = config.get("hidden_size")
    xl = width == _XL_WIDTH or config.get("encoder_hidden_size") not in (None, width)
    return _Model(bool(config.get("is_turbo")), [config.get(name) for name in _ACESTEP_SIZES], _turbo(xl=xl))


def _stable_audio_at(path: Path) -> _Model | None:
    """The models for music and for effects have the same shapes, so only a name tells them apart."""
    is_file = path.is_file()
    if not (stable_audio.is_model_file(ModelFile.read(path)) if is_file else stable_audio.holds_whole_model(path)):
        return None
    folder = path.parent if is_file else path
    repo = None
    with suppress(SettingsError):
        repo = stable_audio.repo_of(path if is_file else path / stable_audio.WEIGHTS)
    published = repo and _BASE.sub("", repo)
    if is_file and repo:
        return _Model(repo == published, None, published)
    if (folder / stable_audio.CONFIG).is_file():
        config = stable_audio.read_config(folder / stable_audio.CONFIG)["model"]["diffusion"].get("config", {})
    else:
        config = stable_audio.read_config(folder / "transformer" / "config.json")
    size = config.get("embed_dim"), config.get("depth")
    return _Model(stable_audio.objective_of(folder) == "rf_denoiser", size, published)


def _beside(model: Path, describe: Callable[[Path], _Model | None]) -> str | None:
    """The model itself, a neighbour, or else the published one."""
    own = describe(model)
    if own is None or own.few_steps:
        return own and str(model)
    neighbours: list[Path] = []
    for folder in dict.fromkeys([model.parent, model.resolve().parent]):
        with suppress(OSError):
            neighbours += [path for path in folder.iterdir() if path.is_dir() == model.is_dir()]
    # The plain turbo has the shortest name, and it is the one that the official app plays.
    for path in sorted(neighbours, key=lambda path: (len(path.name), path.name)):
        with suppress(SettingsError, OSError):  # a damaged neighbour is none of this request's business
            other = describe(path) if path.is_dir() or path.suffix == ".safetensors" else None
            if other and other.plays_for(own):
                return str(path)
    return own.published


def few_step_model(family: str, model: str) -> str:
    """`model` is a repository or an absolute path. One that takes few steps already is its own answer."""
    if family not in ("acestep", "stable_audio"):
        remedy = "leave " + setting("fast") + " out, and give fewer " + setting("steps")
        raise SettingsError("A picture model has no few-step model; " + remedy + ".", "fast")
    if os.path.isabs(model):
        found = _beside(Path(model), _acestep_at if family == "acestep" else _stable_audio_at)
    elif family == "acestep":
        is_turbo = model == acestep.MAIN_REPO or "turbo" in model.lower()
        found = model if is_turbo else _turbo(xl=bool(_XL.search(model.partition("/")[2])))
    else:
        found = _BASE.sub("", model)
    if not found:
        raise SettingsError(
            f"No few-step model lies beside {model}, and its name doesn't say which to download; name one with "
            + setting("model")
            + ".",
            "fast",
        )
    return found
