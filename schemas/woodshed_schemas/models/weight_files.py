"""Which files hold a model's weights. The host looks before it starts a trainer, and the trainer reads them."""

import json
from pathlib import Path, PurePath

from ..errors import SettingsError

REMEDY = "download the model again, or check that this is the right folder."
STEMS = ("model", "diffusion_pytorch_model")


def shards_of(index: Path) -> list[Path]:
    """The files that an index names. It came with the model, so it may name nothing outside its own folder."""
    try:
        names = sorted(map(PurePath, set(json.loads(index.read_bytes())["weight_map"].values())))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SettingsError(f"{index} is damaged; {REMEDY}", "model") from None
    for name in names:
        if name.anchor or ".." in name.parts:
            raise SettingsError(f"{index} names {name}, which lies outside its folder; {REMEDY}", "model")
    return [index.parent / name for name in names]


def weight_files(path: Path) -> list[Path]:
    """The safetensors files of `path`: a file, or a folder that holds one, or shards with their index."""
    if path.is_file():
        return [path]
    for stem in STEMS:
        single = path / f"{stem}.safetensors"
        if single.is_file():
            return [single]
        index = path / f"{stem}.safetensors.index.json"
        if index.is_file():
            files = shards_of(index)
            absent = [file for file in files if not file.is_file()]
            if absent:
                raise SettingsError(f"{absent[0]} is missing; {REMEDY}", "model")
            return files
    raise SettingsError(f"There are no safetensors weights at {path}; {REMEDY}", "model")
