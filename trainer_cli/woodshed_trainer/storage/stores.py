"""For `woodshed disk`: the models and the caches on this machine."""

from pathlib import Path
from typing import Any

from huggingface_hub import constants

from woodshed_schemas.protocol.disk import StoredModel, Stores
from woodshed_schemas.runs.sizes import bytes_in

from ..runtime.watch import Watch
from . import cache_folder
from .hub_cache import LISTINGS

_PREFIX = "models--"


def command(values: dict[str, Any], watch: Watch) -> Stores:
    """`caches` are those that runs name, besides the user's own."""
    models = [_model(folder) for folder in Path(constants.HF_HUB_CACHE).glob(f"{_PREFIX}*/")]
    named = [cache_folder.cache_folder(None), *map(Path, values["caches"])]
    folders = {folder.resolve(): folder for folder in named if folder.is_dir()}
    return Stores(
        models=sorted(models, key=lambda model: -model.bytes),
        caches=[cache_folder.command({"cache": folder}, watch) for folder in folders.values()],
    )


def _model(folder: Path) -> StoredModel:
    name = folder.name.removeprefix(_PREFIX).replace("--", "/")
    return StoredModel(name=name, path=folder, bytes=bytes_in(folder), fetched_by_woodshed=(folder / LISTINGS).is_dir())
