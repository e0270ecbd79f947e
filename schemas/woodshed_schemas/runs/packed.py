"""A run's packed/ folder, which stands in for its songs or pictures on a machine that does not have them."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..errors import SettingsError
from ..protocol.items import Inspection, Item, Timing
from ..protocol.text import Packed
from .folder import FORMAT_VERSION

MANIFEST = "woodshed-pack.json"
ENCODINGS = "encodings"
# So far below its run that nothing takes it for one of that run's own steps.
START = "start/from/another-run"
ITEM_SUFFIX = ".packed"  # of the path of an item whose file stayed behind. Nothing lies at that path.


class Manifest(Packed):
    format_version: int = FORMAT_VERSION
    inspection: Inspection = Inspection()  # as the files were read, without their paths
    label_files: dict[str, str] = {}  # each one's digest
    read_with: dict[str, Any] = {}  # the settings that chose and labelled the items
    timings: dict[str, Timing] = {}  # by name, of the songs that were heard
    silences: dict[str, int] = {}  # by name, the `silence_folder` of latents that came with their own silence
    inherited: list[str] | None = None  # digests of what the starting adapter trained on
    # Where the adapter or the checkpoint lies in this folder that a run starts from, by its setting.
    starts: dict[str, str] = {}
    models: dict[str, str] = {}  # by setting, on the machine that has the recordings


class Gathered(BaseModel):
    """What a packed/ folder is to hold."""

    manifest: Manifest
    files: dict[str, str] = {}  # where each lies now, by its name in the folder


def is_pack(data: Path) -> bool:
    return (data / MANIFEST).is_file()


def silence_folder(number: int) -> str:
    return f"silence-{number}"


def pack_of(item: Item) -> Path | None:
    """The folder that stands in for the item's file, if that stayed behind."""
    return Path(item.path).parent.parent if item.path.endswith(ITEM_SUFFIX) else None


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = Manifest.model_validate(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, RecursionError):
        raise SettingsError(f"{folder / MANIFEST} is missing or damaged; pack the run again.", "data") from None
    if manifest.format_version > FORMAT_VERSION:
        raise SettingsError("This run was packed by a newer Woodshed; upgrade to open it.", "data")
    return manifest
