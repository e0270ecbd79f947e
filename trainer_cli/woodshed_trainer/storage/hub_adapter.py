"""Downloading an adapter that was given as a hub id."""

from collections.abc import Collection
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.adapters import PEFT_CONFIG, adapter_among
from woodshed_schemas.protocol.requests import Written

from ..runtime.watch import Watch
from . import hub


def fetch_adapter(name: str, watch: Watch) -> str:
    """The adapter's file in the hub's cache. `name` is a repository, which one of its files may follow."""
    owner, repository, *inner = name.split("/")
    repo = f"{owner}/{repository}"
    files = hub.repo_files(repo, watch)
    file = "/".join(inner) or _only_adapter(repo, files)
    if file not in files:
        raise SettingsError(f"{repo} has no file {file}; check the name.", "adapter")
    folder = file.removesuffix(file.rpartition("/")[2])
    beside = [other.removeprefix(folder) for other in files if other.startswith(folder)]
    wanted = [file]
    # The config may be another adapter's, which could not be seen once only this one is downloaded.
    if PEFT_CONFIG in beside and adapter_among(beside) == file.removeprefix(folder):
        wanted.append(folder + PEFT_CONFIG)
    patterns = [each.replace("[", "[[]") for each in wanted]
    return str(hub.download(repo, patterns, watch) / file)


def _only_adapter(repo: str, files: Collection[str]) -> str:
    is_model = PEFT_CONFIG not in files and any(name in files for name in ("config.json", "model_index.json"))
    weights = sorted(file for file in files if file.endswith(".safetensors"))
    file = adapter_among(files) or (weights[0] if len(weights) == 1 else None)
    if is_model or not (file or weights):
        raise SettingsError(f"{repo} holds {'a model' if is_model else 'no adapter'}; name an adapter's.", "adapter")
    if file is None:
        raise SettingsError(f"{repo} holds several files; name one, such as {repo}/{weights[0]}.", "adapter")
    return file


def command(values: dict[str, Any], watch: Watch) -> Written:
    return Written(path=fetch_adapter(values["name"], watch))
