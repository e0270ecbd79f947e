"""From a model's name to its files: on this computer, in the hub's cache, or downloaded."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from woodshed_schemas.errors import SettingsError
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
from ...storage.hub import download, local_copy, repo_files, still_to_download, weight_bytes
from ..gathering import gathered
from .layout import Layout, conditioner_config, read_layout
from .parts import gather


def _is_whole(snapshot: Path, *, bases: bool) -> bool:
    """Whether the hub has nothing to add to it, so that it needs no connection."""
    if not holds_whole_model(snapshot):
        return False
    layout = read_layout(snapshot)
    needed = [file for part in DIFFUSERS_PARTS for file in layout.files(part)]
    needed += [layout.tokenizer_folder / name for name in ("tokenizer.json", "tokenizer_config.json")]
    needed += [snapshot / BASES] * bases if layout.official else [snapshot / "scheduler" / "scheduler_config.json"]
    return all(file.is_file() for file in needed)


def locate(model: str, watch: Watch, *, weights: bool = True, bases: bool = False) -> tuple[Layout, int]:
    """The model, downloaded if need be. Without `weights`, only its configs, and the bytes that are still to come."""
    repo = StableAudioSettings.short_names.get(model) or model
    folder = Path(repo).expanduser()
    missing = 0
    if folder.suffix == ".safetensors" or folder.is_file():
        return gathered(folder.absolute(), watch, partial(gather, bases=bases), whole=weights)

    def fetch(repo: str, patterns: list[str]) -> Path:
        nonlocal missing
        configs = [name for name in patterns if name == CONFIG] + [
            f"{name.rpartition('/')[0]}/*config.json" for name in patterns if "/" in name
        ]
        found = download(repo, patterns if weights else configs, watch)
        missing += 0 if weights else sum(still_to_download(repo, patterns, watch).values())
        return found

    def inside(*folders: str) -> list[str]:
        return [f"{name}/{pattern}" for name in folders for pattern in ("*.json", "*.safetensors", "*.model")]

    listed_bytes = 0
    if not folder.is_dir():
        folder = local_copy(repo, partial(_is_whole, bases=bases), watch) or folder
    if not folder.is_dir():
        files = repo_files(repo, watch)
        listed_bytes = weight_bytes(files, Path("" if CONFIG in files else "transformer"))
        if not StableAudioSettings.lists_model(files):
            raise SettingsError(f"{repo} holds no Stable Audio 3 model; name one that does.", "model")
        official = [CONFIG, WEIGHTS, *inside(TEXT_FOLDER), *[BASES] * bases]
        folder = fetch(repo, official if CONFIG in files else inside(*DIFFUSERS_PARTS, "tokenizer", "scheduler"))
    if weights and not holds_whole_model(folder):
        raise SettingsError(f"{folder} holds no Stable Audio 3 model; give the folder with {CONFIG}.", "model")
    layout = read_layout(folder)
    if layout.text_folder.exists():
        return replace(layout, listed_bytes=listed_bytes), missing
    prompt = conditioner_config(read_config(folder / CONFIG), "prompt")
    try:
        text_folder = fetch(prompt["repo_id"], inside(prompt["subfolder"])) / prompt["subfolder"]
    except (KeyError, SettingsError) as error:
        remedy = error if isinstance(error, SettingsError) else "its config names no other copy; download it again."
        raise SettingsError(f"{folder} lacks {TEXT_FOLDER}, and {remedy}", "model") from None
    return replace(read_layout(folder, text_folder), listed_bytes=listed_bytes), missing
