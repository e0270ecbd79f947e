"""The files outside its folder that a run needs, which another machine lacks or has elsewhere."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from ..errors import SettingsError
from ..messages import joined, setting
from ..settings import Settings
from ..settings.paths import model_settings, path_settings
from .folder import RunFolder
from .packed import is_pack

# The limits that were set for one machine, and would hold another back.
MACHINE_LIMITS = ("device", "memory", "threads", "cache", "training_intensity")
_OPTIONAL = ("speech_model", "teacher")  # a run warns, and goes on without them


def machine_limits(settings: Settings) -> dict[str, Any]:
    """Those that were given."""
    fields = type(settings).model_fields
    return {name: getattr(settings, name) for name in MACHINE_LIMITS if getattr(settings, name) != fields[name].default}


def input_settings(kind: type[Settings]) -> list[str]:
    return [name for name in (*path_settings(kind), *model_settings(kind)) if name not in ("out", "cache")]


def is_absent(place: object) -> bool:
    """Whether it is a path, of any system, that leads nowhere. A short name or a hub id is no path."""
    text = str(place)
    return (PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute()) and not os.path.exists(text)


def found_elsewhere(stored: Settings, asked: Settings) -> dict[str, Any]:
    """The new places of what is absent from its old one. The trainer checks that they hold the same."""
    absent = [name for name in input_settings(type(stored)) if is_absent(getattr(stored, name))]
    return {name: getattr(asked, name) for name in absent if getattr(asked, name) not in (None, getattr(stored, name))}


def _needed(run: RunFolder, values: Mapping[str, Any], kind: type[Settings]) -> list[str]:
    unneeded = set(_OPTIONAL)
    if isinstance(values["data"], str | Path) and is_pack(Path(values["data"]).expanduser()):
        unneeded.add("labels")
    if values["preview_every"] in (0, "0"):
        unneeded.add("preview_planner")
    if values["resume_from"]:
        unneeded.add("init_adapter")
    if run.has_saved():
        unneeded |= {"init_adapter", "resume_from"}
    return [name for name in input_settings(kind) if name not in unneeded]


def refuse_missing(run: RunFolder, stored: Settings, given: Mapping[str, Any]) -> None:
    """Name all that is missing at once, so that a move takes one more try and not one for each."""
    values = stored.model_dump() | dict(given)
    missing = [name for name in _needed(run, values, type(stored)) if name not in given and is_absent(values[name])]
    if len(missing) == 1:
        name = missing[0]
        problem = f"{values[name]}, which this run {'trains on' if name == 'data' else 'needs'}, does not exist"
        raise SettingsError(f"{problem}; put it back, or give its new place with " + setting(name) + ".", name)
    if missing:
        places = joined(", ", (setting(name) + f" (was {values[name]})" for name in missing))
        problem = f"{len(missing)} things that this run needs are not on this machine"
        raise SettingsError(f"{problem}; put them back, or give their new places with " + places + ".", missing[0])
