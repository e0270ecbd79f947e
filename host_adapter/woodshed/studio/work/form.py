"""The form for a new run. Its fields, descriptions and defaults all come from the settings' models."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from woodshed_schemas.display.descriptions import COMMON, Setting
from woodshed_schemas.display.flags import as_typed
from woodshed_schemas.display.printing import shell_line
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.settings import FAMILIES, Settings
from woodshed_schemas.settings.common import LENGTHS, NOT_OFFERED, Repeated
from woodshed_schemas.settings.paths import model_settings, path_settings

from ..web import pasted_path, with_point, without_thousands
from .limits import StudioLimits

# These have places of their own on the page, or are the studio's to give.
_NOT_FOLDED = {*NOT_OFFERED, "data", "labels", "out", "model", "trigger", *LENGTHS}


@dataclass(frozen=True)
class Field:
    name: str
    description: str
    default: str
    choices: list[str]
    repeated: bool  # takes a value on each line


def folded_fields(kind: type[Settings]) -> dict[str, list[Field]]:
    """By the title that they are folded under."""
    fields = [_field(kind, name) for name in kind.model_fields if name not in _NOT_FOLDED]
    return {
        "Common settings": [field for field in fields if field.name in COMMON],
        "Every other setting": sorted((f for f in fields if f.name not in COMMON), key=lambda field: field.name),
    }


def _field(kind: type[Settings], name: str) -> Field:
    setting = Setting(name, {"": kind})
    declared = kind.model_fields[name]
    is_switch = bool in (declared.annotation, *get_args(declared.annotation))
    # A list of words is typed with commas, so it can't be a menu.
    choices = ["on", "off"] if is_switch else [] if setting.metavar == "A,B" else setting.choices
    unlisted = f" From: {', '.join(setting.choices)}." if setting.choices and not choices else ""
    return Field(name, setting.description + unlisted, setting.default, choices, Repeated in declared.metadata)


def model_choices(limits: StudioLimits, *first: str) -> dict[str, list[str]]:
    """By the title of their group."""
    groups = {"Yours": [name for name in dict.fromkeys([*first, *limits.offered]) if name not in limits.short_names]}
    for kind in FAMILIES.values():
        groups.setdefault(f"For {kind.medium}", []).extend(kind.short_names)
    return {title: names for title, names in groups.items() if names}


def checked_settings(limits: StudioLimits, typed: Mapping[str, str]) -> Settings:
    """From the text of each setting. A path is judged by the limits before anything looks at it."""
    kind = FAMILIES[limits.family(typed["model"])]
    values = {
        name: _value(limits, kind, name, text.strip())
        for name, text in typed.items()
        if name in kind.model_fields and text.strip()
    }
    settings = resolve_settings(values, limits.hub_files)
    limits.check(settings)
    return settings


def _value(limits: StudioLimits, kind: type[Settings], name: str, text: str) -> Any:
    declared = kind.model_fields[name]
    if name in ("out", "cache"):  # they are written to, which an allowed folder never is
        return limits.root / limits.job_id(text, name)
    if name in path_settings(kind):
        return limits.source(text if name in ("data", "labels") else pasted_path(text), name)
    if name in model_settings(kind):
        return limits.model(pasted_path(text), name)
    if Repeated in declared.metadata:
        return [line for line in text.split("\n") if line.strip()]
    if get_origin(declared.annotation) is dict:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise SettingsError(f'The setting {name} is written as JSON, such as {{"eps": 1e-6}}.', name) from None
    parts = (declared.annotation, *get_args(declared.annotation))
    types = [inner for part in parts for inner in (part, *get_args(part))]
    if float in types and tuple not in map(get_origin, types):
        text = with_point(text)
    return without_thousands(text) if int in types else text


def equal_command(command: str, settings: Settings | Mapping[str, Any]) -> str:
    """What does the same from a terminal."""
    given = settings.model_dump(exclude_unset=True) if isinstance(settings, Settings) else settings
    flags = {name: value for name, value in given.items() if name not in ("data", "family")}
    return shell_line(["woodshed", command, given["data"], *as_typed(flags)])


def short_model_name(model: str) -> str:
    return Path(model).name if os.path.isabs(model) else model
