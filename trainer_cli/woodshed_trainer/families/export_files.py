"""What the music families' exports share: the file or folder, its tensors, and its README.

A plain export comes through here, so torch is imported only where it is needed.
"""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import setting
from woodshed_schemas.models.adapter_header import NOTES
from woodshed_schemas.models.model_file import read_header
from woodshed_schemas.settings import SongSettings

if TYPE_CHECKING:
    from ..adapters import Tensors

Arrays = dict[str, np.ndarray]
_ORIGINS = ("_name_or_path", "name_or_path")


def save_tensors(tensors: Mapping[str, Any], file: Path, notes: Mapping[str, Any], **metadata: str) -> None:
    """torch's tensors, or numpy's arrays that are known to be finite."""
    if all(isinstance(tensor, np.ndarray) for tensor in tensors.values()):
        safetensors.numpy.save_file(dict(tensors), file, {NOTES: json.dumps(notes), **metadata})
        _sort_metadata(file)
        return
    stored = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    broken = [key for key, tensor in stored.items() if not tensor.isfinite().all()]
    if broken:
        raise WoodshedError(f"The adapter's {broken[0]} is not finite, so it was not saved; lower the learning rate.")
    save_with_notes(stored, file, notes, **metadata)


def save_with_notes(tensors: "Tensors", file: Path, notes: Mapping[str, Any], **metadata: str) -> None:
    from safetensors.torch import save_file

    save_file(tensors, file, {NOTES: json.dumps(notes), **metadata})
    _sort_metadata(file)


def _sort_metadata(file: Path) -> None:
    """safetensors writes the metadata in a random order, so it is sorted for the same weights to give the same file."""
    header = read_header(file)
    header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
    with file.open("r+b") as stream:
        length = int.from_bytes(stream.read(8), "little")
        stream.write(json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode().ljust(length))


def settings_notes(settings: SongSettings) -> dict[str, Any]:
    """What every file of a run says of it, whichever step it holds and whichever program it is for."""
    return {
        "model": model_name(settings.model),
        "kind": settings.adapter,
        "rank": settings.rank,
        "trigger": settings.trigger,
        "tag_position": settings.tag_position,
    }


def copy_without_paths(source: str | Path, target: str | Path) -> None:
    """transformers and diffusers write into a config the path that its model was loaded from."""
    shutil.copyfile(source, target)
    if not Path(source).name.endswith(("config.json", "model_index.json")):
        return
    with suppress(ValueError, AttributeError):  # whoever loads a damaged one says so
        config = json.loads(Path(source).read_bytes())
        kept = {name: value for name, value in config.items() if not _is_whole_path(value) and name not in _ORIGINS}
        if len(kept) < len(config):
            Path(target).write_text(json.dumps(kept, indent=2) + "\n", encoding="utf-8")


def _is_whole_path(value: object) -> bool:
    """Of any system, since a run may have been moved from another."""
    return isinstance(value, str) and bool(PureWindowsPath(value).root)


def comfyui_remarks(tensors: "Tensors", kind: str) -> list[str]:
    """What the form of a file for ComfyUI costs its user."""
    if any(key.endswith(".dora_scale") for key in tensors):
        return [
            "Its dora_scale suits a ComfyUI that divides by the base weight's row lengths. One with pull request "
            "15458 plays it wrongly; for that, export it again without " + setting("compact") + "."
        ]
    if not any(key.endswith(".diff") for key in tensors):
        return []
    size = sum(tensor.nbytes for tensor in tensors.values())
    amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
    remarks = [f"It takes {amount}: only whole weight changes make a {kind} adapter exact in every ComfyUI."]
    if kind.removesuffix("-xs") in ("dora", "dora-rows"):
        remarks.append(
            setting("compact") + " writes a small file, which is exact unless ComfyUI has its pull request 15458."
        )
    return remarks


def model_name(model: str) -> str:
    """An adapter is passed around, so it names no folder of its maker's."""
    path = PureWindowsPath(model)  # which takes both kinds of slash
    snapshot = re.search(r"/models--([^/]+?)--([^/]+)/snapshots/[^/]+$", path.as_posix())
    if snapshot:
        return "/".join(snapshot.groups())  # in the hub's cache, the folder's own name is only a commit's
    return path.name if _is_whole_path(model) else model
