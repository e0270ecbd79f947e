"""The items of a run that has travelled without its files, as they were read before it left."""

import json
import os
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.items import Inspection, LabelFile
from woodshed_schemas.runs.packed import ENCODINGS, ITEM_SUFFIX, read_manifest, silence_folder
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import Change, settings_with


def reading_settings(settings: Settings) -> dict[str, Any]:
    """Those that choose and label the items, as JSON holds them."""
    names = set(settings_with(type(settings), Change.LABELS, Change.SELECTION)) - {"speech_model"}
    return json.loads(json.dumps(settings.model_dump(include=names), default=str))


def packed_items(settings: Settings) -> Inspection:
    folder = settings.data
    manifest = read_manifest(folder)
    for name, value in reading_settings(settings).items():
        stayed_behind = name == "labels" and value and not os.path.exists(value)
        if value != manifest.read_with.get(name, value) and not stayed_behind:
            problem = "Changing " + setting(name) + " needs the files themselves, which this run was packed without"
            raise SettingsError(problem + "; give their folder with " + setting("data") + ".", name)
    found = manifest.inspection
    for number, item in enumerate(found.items):
        beside = silence_folder(manifest.silences[item.name]) if item.name in manifest.silences else ENCODINGS
        item.path = str(folder / beside / f"{number}{ITEM_SUFFIX}")
    found.label_files = {name: LabelFile(path=folder, digest=digest) for name, digest in manifest.label_files.items()}
    return found
