"""Python's keyword types, from the settings and the requests. `python -m woodshed.signatures` writes them.

A type checker reads source and runs none, so they have to be written out.
"""

import json
import types
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from woodshed_schemas.protocol import requests
from woodshed_schemas.settings import FAMILIES
from woodshed_schemas.settings.common import NAMES_MODEL, NOT_OFFERED, Commas

FILE = Path(__file__).parent / "jobs" / "keywords.py"

_HEAD = '''"""The keywords of each call. Do not edit: `python -m woodshed.signatures` writes this from the settings."""

# ruff: noqa: E501
# fmt: off
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

Place = str | os.PathLike[str]
'''


@dataclass(frozen=True)
class Keywords:
    name: str
    summary: str
    models: Iterable[type[BaseModel]]
    without: Collection[str] = ()  # those that the calls name as parameters, or decide themselves
    base: str = "TypedDict"


def _tables() -> list[Keywords]:
    training = {name for kind in FAMILIES.values() for name in kind.model_fields}
    sample = requests.SampleRequest
    return [
        Keywords("Recipe", "The settings of a run, less its two folders.", FAMILIES.values(), ("data", "out")),
        Keywords("LabelKeywords", "What `label` takes.", [requests.LabelRequest], training, "Recipe"),
        Keywords("SampleKeywords", "What `sample` takes.", [sample]),
        Keywords("ClipKeywords", "What holds for every clip of a comparison.", [sample], requests.PER_CLIP),
        Keywords("CompareKeywords", "What `compare` takes.", [requests.CompareRequest], ("run", "out"), "ClipKeywords"),
        Keywords("DoctorKeywords", "How `doctor` tries a model.", [requests.CheckupRequest], ("model", "folder")),
    ]


class _Choice(str):
    """One value of a Literal."""


def _union(options: Iterable[str]) -> str:
    distinct = dict.fromkeys(options)
    choices = [option for option in distinct if isinstance(option, _Choice)]
    others = [option for option in distinct if option not in choices]
    return " | ".join([*others, f"Literal[{', '.join(choices)}]"] if choices else others)


def _options(kind: Any, marks: Collection[Any] = ()) -> list[str]:
    """The types that a field accepts, which are more than the one that it holds."""
    origin = get_origin(kind)
    inner = get_args(kind)
    if origin is Annotated:
        return _options(inner[0], [*marks, *inner[1:]])
    if origin in (Union, types.UnionType):
        return [option for one in inner for option in _options(one, marks)]
    if origin is Literal:
        return [_Choice(json.dumps(choice)) for choice in inner]
    if origin in (tuple, list):
        return [f"Sequence[{_union(_options(inner[0]))}]", *(["str"] if Commas in marks else [])]
    if origin is dict:
        return [f"Mapping[{', '.join(_union(_options(one)) for one in inner)}]"]
    if kind is Path or NAMES_MODEL in marks:
        return ["Place"]
    if kind is str and _takes_numbers(marks):
        return ["str", "int"]
    return [] if kind is type(None) else [kind.__name__]


def _takes_numbers(marks: Iterable[Any]) -> bool:
    return any(
        _takes_numbers(mark.metadata) if isinstance(mark, FieldInfo) else getattr(mark, "coerce_numbers_to_str", False)
        for mark in marks
    )


def _annotation(name: str, fields: list[FieldInfo]) -> str:
    """None means the default. A model is required only once it is resolved."""
    union = _union(option for field in fields for option in _options(field.annotation, field.metadata))
    required = name != "model" and all(field.is_required() for field in fields)
    return f"Required[{union}]" if required else f"{union} | None"


def _class(table: Keywords) -> str:
    fields: dict[str, list[FieldInfo]] = {}
    for model in table.models:
        for name, field in model.model_fields.items():
            if name not in (*NOT_OFFERED, *table.without):
                fields.setdefault(name, []).append(field)
    lines = [f"class {table.name}({table.base}, total=False):", f'    """{table.summary}"""', ""]
    lines += [f"    {name}: {_annotation(name, declared)}" for name, declared in fields.items()]
    return "\n".join(lines) + "\n"


def source() -> str:
    return "\n\n".join([_HEAD, *map(_class, _tables())])


if __name__ == "__main__":
    FILE.write_text(source(), encoding="utf-8", newline="\n")
