"""Which settings lead to files. Their types say so, so a new setting can't be left off a list."""

from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from ..models.acestep import SILENCE, Folders
from .common import NAMES_MODEL


def _built_from(annotation: Any, part: object) -> bool:
    return annotation is part or any(_built_from(inner, part) for inner in get_args(annotation))


@cache
def _fields_with(kind: type[BaseModel], part: object) -> tuple[str, ...]:
    return tuple(name for name, field in kind.model_fields.items() if _built_from(field.rebuild_annotation(), part))


def path_settings(kind: type[BaseModel]) -> tuple[str, ...]:
    return _fields_with(kind, Path)


def model_settings(kind: type[BaseModel]) -> tuple[str, ...]:
    """Each holds a short name, a hub id or a path."""
    return _fields_with(kind, NAMES_MODEL)


def read_beside(model: Path) -> list[Path]:
    """What is read with a model, by a fixed name, although it lies beside it and not in it."""
    if model.is_file():
        return sorted(path for pattern in ("*config.json", "*.pt") for path in model.parent.glob(pattern))
    folders = Folders.around(model)
    return [folders.vae, folders.text_encoder] if folders.official and (model / SILENCE).exists() else []
