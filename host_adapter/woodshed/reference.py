"""The reference page of every setting. `python -m woodshed.reference > docs/settings.md` writes it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from woodshed_schemas.display.descriptions import COMMON, Setting, by_owner, sample_sections, training_sections
from woodshed_schemas.display.flags import flag
from woodshed_schemas.protocol.requests import SampleRequest
from woodshed_schemas.settings import FAMILIES
from woodshed_schemas.settings.changes import Change

_BOUNDS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "below",
    "multipleOf": "a multiple of",
    "maxLength": "length up to",
}


def _limits(schema: Mapping[str, Any]) -> list[str]:
    bounds = {key: f"{schema[key]:,}".removesuffix(".0") for key in _BOUNDS if key in schema}
    span = []
    if "minimum" in bounds and "maximum" in bounds:
        span = [f"{bounds.pop('minimum')} to {bounds.pop('maximum')}"]
    return [*span, *(f"{_BOUNDS[key]} {bound}" for key, bound in bounds.items())]


def _takes(schema: Mapping[str, Any]) -> str:
    """A JSON Schema in words."""
    if "anyOf" in schema:
        return ", or ".join(_takes(option) for option in schema["anyOf"] if option.get("type") != "null")
    words = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    if words:
        return ", ".join(f"`{word}`" for word in words)
    if schema["type"] == "array":
        return f"list: {_takes(schema.get('items') or schema['prefixItems'][0])}"
    names = {"boolean": "on or off", "object": "JSON", "string": "text"}
    kind = "path" if schema.get("format") == "path" else names.get(schema["type"], schema["type"])
    return ", ".join([kind, *_limits(schema)])


def _only_for(setting: Setting) -> str:
    """The common settings share one table, so those that suit one medium say so."""
    media = {kind.medium for kind in FAMILIES.values() if setting.name in kind.model_fields}
    return f" Only for {media.pop()}." if len(media) == 1 else ""


def _label(change: Change) -> str:
    return change.name.lower().replace("_", " ")


def markdown() -> str:
    lines = [
        "# Settings",
        "",
        "<!-- Generated from the Pydantic models: python -m woodshed.reference > docs/settings.md -->",
        "",
        "A setting has one name everywhere: `--clip-seconds 30` on the command line, `clip_seconds = 30` in a",
        "`--config` file, and `clip_seconds=30` in Python. On the command line a list is typed as `a,b`, and an",
        "on-or-off setting as `--estimate` or `--no-estimate`. A setting that the chosen model lacks is refused.",
        "",
        "| Short name for `--model` | Hub id |",
        "|---|---|",
    ]
    for kind in FAMILIES.values():
        lines += [f"| `{name}` | {repo or 'none: starts from scratch'} |" for name, repo in kind.short_names.items()]
    lines += [
        "",
        "The last column of each table says what it means to change that setting when a run is resumed. Every change",
        "but the first kind makes a new run, whose folder is given with `--out`.",
        "",
        "| On resume | Meaning |",
        "|---|---|",
        *(f"| {_label(change)} | {change.value} |" for change in Change),
    ]
    models: list[type[BaseModel]] = [*FAMILIES.values(), SampleRequest]
    schemas = {kind: kind.model_json_schema()["properties"] for kind in models}
    training = training_sections()
    for title, settings in (training | sample_sections()).items():
        columns = ["Flag", "Meaning", "Takes", "Default", *(["On resume"] if title in training else [])]
        lines += ["", f"## {title}", "", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
        for one in settings:
            takes = by_owner({label: _takes(schemas[kind][one.name]) for label, kind in one.owners.items()})
            meaning = one.description + (_only_for(one) if title in training and one.name in COMMON else "")
            cells = [f"`{flag(one.name)}`", meaning, takes, one.default]
            if title in training:
                cells.append(_label(one.change))
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
