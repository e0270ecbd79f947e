"""Which files hold a model's weights. The host looks before it starts a trainer, and the trainer reads them."""

import json
from pathlib import Path

from ..errors import SettingsError

REMEDY = "download the model again, or check that this is the right folder."
STEMS = ("model", "diffusion_pytorch_model")


def weight_files(path: Path) -> list[Path]:
    """The safetensors files of `path`: a file, or a folder that holds one, or shards with their index."""
    if path.is_file():
        return [path]
    for stem in STEMS:
        if (single := path / f"{stem}.safetensors").is_file():
            return [single]
        if (index := path / f"{stem}.safetensors.index.json").is_file():
            try:
                files = [path / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
            except (ValueError, KeyError, TypeError, AttributeError):
                raise SettingsError(f"{index} is damaged; {REMEDY}", "model") from None
            if absent := [file for file in files if not file.is_file()]:
                raise SettingsError(f"{absent[0]} is missing; {REMEDY}", "model")
            return files
    raise SettingsError(f"There are no safetensors weights at {path}; {REMEDY}", "model")
