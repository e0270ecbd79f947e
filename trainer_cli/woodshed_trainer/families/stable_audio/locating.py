"""From a model's name to its files: on this computer, in the hub's cache, or downloaded."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.models.stable_audio import (
    BASES,
    CONFIG,
    DIFFUSERS_PARTS,
    TEXT_FOLDER,
    WEIGHTS,
    holds_whole_model,
    read_config,
)
from woodshed_schemas.settings.stable_audio import StableAudioSettings

from ...runtime.watch import Watch
from ...storage import locating
from ...storage.hub import weight_bytes
from ...storage.locating import Located, Wanted
from ..part_search import NO_PARTS, with_parts
from .layout import Layout, conditioner_config, read_layout
from .parts import find_parts


def _is_whole(snapshot: Path, *, bases: bool) -> bool:
    """Whether the hub has nothing to add to it, so that it needs no connection."""
    if not holds_whole_model(snapshot):
        return False
    layout = read_layout(snapshot)
    needed = [file for part in DIFFUSERS_PARTS for file in layout.files(part)]
    needed += [layout.tokenizer_folder / name for name in ("tokenizer.json", "tokenizer_config.json")]
    if not layout.official:
        needed.append(snapshot / "scheduler" / "scheduler_config.json")
    elif bases:
        needed.append(snapshot / BASES)
    return all(file.is_file() for file in needed)


def _wanted(patterns: list[str]) -> Wanted:
    configs = [f"{name.rpartition('/')[0]}/*config.json" for name in patterns if "/" in name]
    return Wanted([*(name for name in patterns if name == CONFIG), *configs], patterns)


def _inside(*folders: str) -> list[str]:
    return [f"{name}/{pattern}" for name in folders for pattern in ("*.json", "*.safetensors", "*.model")]


def _in_folder(name: str, watch: Watch, *, weights: bool, bases: bool) -> Located[Layout]:
    listed: dict[str, int] = {}

    def choose(files: Mapping[str, int]) -> Wanted:
        if not StableAudioSettings.lists_model(files):
            raise SettingsError(f"{name} holds no Stable Audio 3 model; name one that does.", "model")
        listed.update(files)
        if CONFIG not in files:
            return _wanted(_inside(*DIFFUSERS_PARTS, "tokenizer", "scheduler"))
        return _wanted([CONFIG, WEIGHTS, *_inside(TEXT_FOLDER), *([BASES] if bases else [])])

    found = locating.locate(name, partial(_is_whole, bases=bases), choose, watch, weights=weights)
    folder = found.layout
    if weights and not holds_whole_model(folder):
        raise SettingsError(f"{folder} holds no Stable Audio 3 model; give the folder with {CONFIG}.", "model")
    layout = read_layout(folder)
    download = found.download
    if not layout.text_folder.exists():
        text = _text_encoder(folder, watch, weights)
        layout = read_layout(folder, text.layout)
        download += text.download
    listed_bytes = weight_bytes(listed, Path("" if CONFIG in listed else "transformer"))
    return Located(replace(layout, listed_bytes=listed_bytes), download)


def _text_encoder(folder: Path, watch: Watch, weights: bool) -> Located[Path]:
    """From the repository that the model's config names."""
    prompt = conditioner_config(read_config(folder / CONFIG), "prompt")
    try:
        repo = prompt["repo_id"]
        fetched = locating.fetch({repo: _wanted(_inside(prompt["subfolder"]))}, watch, weights=weights)
    except (KeyError, SettingsError) as error:
        remedy = error if isinstance(error, SettingsError) else "its config names no other copy; download it again."
        raise SettingsError(f"{folder} lacks {TEXT_FOLDER}, and {remedy}", "model") from None
    return Located(fetched.layout[repo] / prompt["subfolder"], fetched.download)


def locate(
    model: str, watch: Watch, *, weights: bool = True, bases: bool = False, parts: Parts | None = NO_PARTS
) -> Located[Layout]:
    """Without `weights`, only its configs are downloaded. `parts` are those that a run began with."""
    name = os.path.expanduser(StableAudioSettings.short_names.get(model) or model)
    if name.endswith(".safetensors") or os.path.isfile(name):
        found = with_parts(Path(name).absolute(), watch, partial(find_parts, bases=bases), parts, whole=weights)
    else:
        found = _in_folder(name, watch, weights=weights, bases=bases)
    return replace(found, sources=found.layout.sources_note)
