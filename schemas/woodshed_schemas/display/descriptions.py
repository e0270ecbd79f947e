"""The settings as people read them, for `--help`, the tools and the reference page. It all comes from the models."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from ..protocol.requests import SampleRequest
from ..settings import FAMILIES
from ..settings.changes import Change, change_of
from ..settings.common import NOT_OFFERED
from .flags import fields_of

# What most runs need. These come first in `--help`, and are what an assistant's tools offer.
COMMON = frozenset({
    "data", "out", "model", "steps", "epochs", "hours", "trigger", "lr", "warmup_steps", "rank", "alpha", "adapter",
    "batch_size", "accumulate", "clip_seconds", "resolution", "holdout", "save_every", "preview_every",
    "preview_prompt", "seed", "cache", "device", "devices", "memory", "skip", "min_seconds", "labels",
})  # fmt: skip


@dataclass(frozen=True)
class Setting:
    name: str
    owners: Mapping[str, type[BaseModel]]  # the models that have it, by their labels

    @property
    def description(self) -> str:
        return next(iter(self.owners.values())).model_fields[self.name].description or ""

    @property
    def change(self) -> Change:
        """Only a training setting has one."""
        return change_of(next(iter(self.owners.values())), self.name)

    @property
    def choices(self) -> list[str]:
        """Empty unless its words are all that it takes."""
        parts = [part for model in self.owners.values() for part in _parts(model.model_fields[self.name].annotation)]
        return list(dict.fromkeys(parts)) if all(isinstance(part, str) for part in parts) else []

    @property
    def metavar(self) -> str:
        annotation = next(iter(self.owners.values())).model_fields[self.name].annotation
        if tuple in (get_origin(annotation), *map(get_origin, get_args(annotation))):
            return "A,B"
        first = next(_parts(annotation))
        return "NAME" if self.choices else {int: "N", float: "X", Path: "PATH"}.get(first, "TEXT")

    @property
    def default(self) -> str:
        """Empty where there is none, or where the description words it."""
        fields = {label: model.model_fields[self.name] for label, model in self.owners.items()}
        return by_owner({label: "" if f.is_required() else _typed(f.default) for label, f in fields.items()})

    @property
    def help(self) -> str:
        unsaid = any(choice not in self.description for choice in self.choices)
        choices = f" From: {', '.join(self.choices)}." if unsaid else ""
        if self.name == "model":
            names = ", ".join(name for kind in FAMILIES.values() for name in kind.short_names)
            choices = f" Short names: {names}. Default: acestep, or ddpm for a folder of pictures."
        return self.description + choices + (f" Default: {self.default}." if self.default else "")


def _parts(annotation: Any) -> Iterator[Any]:
    """The words and the plain types that an annotation is built from."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif get_origin(annotation):
        for inner in get_args(annotation):
            yield from _parts(inner)
    elif isinstance(annotation, type) and annotation is not type(None):
        yield annotation


def _typed(value: object) -> str:
    """A value as it would be typed after its flag."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple | list):
        return ",".join(map(_typed, value))
    if isinstance(value, dict):
        return json.dumps(value) if value else ""
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _listed(labels: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(labels[:-1]), labels[-1])))


def by_owner(texts: Mapping[str, str]) -> str:
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    owners = {text: _listed([label for label in texts if texts[label] == text]) for text in texts.values() if text}
    return "; ".join(f"{text} for {labels}" for text, labels in owners.items())


def training_sections() -> dict[str, list[Setting]]:
    """Every setting of a job, under a title: the common ones, then by the models that have them."""
    sections: dict[str, list[Setting]] = {"Common settings": []}
    for name in fields_of(FAMILIES.values()):
        owners = {kind.family_title: kind for kind in FAMILIES.values() if name in kind.model_fields}
        whom = "every model" if len(owners) == len(FAMILIES) else _listed(list(owners))
        if name not in NOT_OFFERED:
            title = "Common settings" if name in COMMON else f"More settings for {whom}"
            sections.setdefault(title, []).append(Setting(name, owners))
    return sections


def sample_sections() -> dict[str, list[Setting]]:
    names = [name for name in SampleRequest.model_fields if name != "family"]
    return {"Settings of sample": [Setting(name, {"sample": SampleRequest}) for name in names]}
