"""The keywords that are the host's business, not the trainer's. They are checked first, and never stored."""

import inspect
import json
import math
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import psutil

from woodshed_schemas.display.flags import with_file
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Event
from woodshed_schemas.runs.folder import Status

from ..guard.config import Timeouts
from ..guard.tree import find
from .keywords import Place, Recipe
from .launch import checked_path, trainer_argv

OnEvent = Callable[[Event], object]
Cancel = threading.Event | None  # setting it, from any thread, ends a call that waits

# A guard carries its job's options in its environment, where only the same user can read them. On disk, `env`
# would give secrets away, and `python` would let a downloaded run name a program.
_VARIABLE = "WOODSHED_HOST_OPTIONS"
NOT_AWAITED = "on_event is called and never awaited; give a plain function, or read `job.aevents()`."


class JobKeywords(Recipe, total=False):
    """A run's settings and the host's options. `out` is left to each call, since one takes it by position."""

    data: Place | None
    detach: bool | None
    python: Place | None
    output_root: Place | None
    on_event: OnEvent | None
    grace: float | None
    silence_warning: float | None
    silence_limit: float | None
    env: Mapping[str, Place] | None


@dataclass(frozen=True)
class HostOptions:
    detach: bool = False
    python: str = field(default_factory=lambda: trainer_argv()[0])
    output_root: str | None = None
    on_event: OnEvent | None = None
    grace: float = Timeouts.grace
    silence_warning: float = Timeouts.silence_warning
    silence_limit: float | None = None
    env: dict[str, str] = field(default_factory=dict)

    @classmethod
    def checked(cls, **keywords: Any) -> Self:
        """A value of None means the default."""
        return cls(**{name: _CHECKS[name](value, name) for name, value in keywords.items() if value is not None})

    @property
    def root(self) -> Path | None:
        return None if self.output_root is None else Path(self.output_root)

    def values(self, config: object, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings, over those of the file `config`, and with `out` taken from the root."""
        given = {name: value for name, value in settings.items() if value is not None}
        if self.root and isinstance(out := given.get("out"), str | os.PathLike) and str(out).strip():
            given["out"] = os.path.join(self.root, os.path.expanduser(out))
        return with_file(None if config is None else Path(checked_path(config, "config")), given)

    def given(self) -> dict[str, Any]:
        return dict(vars(self))

    def unrecorded(self) -> list[str]:
        """The options that a later job in this one's place must not silently go without."""
        default = HostOptions()
        return [name for name in ("python", "env", "output_root") if getattr(self, name) != getattr(default, name)]

    def for_guard(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(self.given() | {"on_event": None})}


def options_of(job: Status) -> dict[str, Any] | None:
    """The options that a job was started with. None if it has no living guard to ask."""
    guard = find(job.guard_pid, job.guard_created)
    if guard:
        with suppress(psutil.Error, KeyError):
            return json.loads(guard.environ()[_VARIABLE])
    return None


def split_options(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The host's keywords that have a value, and all the others."""
    names = {option.name for option in fields(HostOptions)}
    options = {name: value for name, value in keywords.items() if name in names and value is not None}
    return options, {name: value for name, value in keywords.items() if name not in names}


def check_callback(on_event: Any, name: str = "on_event") -> OnEvent | None:
    if on_event is not None and not callable(on_event):
        raise SettingsError(f"{name} should be a function that takes an event.", name)
    # A call of any of these runs none of its body.
    kinds = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)
    if on_event is not None and any(kind(on_event) or kind(type(on_event).__call__) for kind in kinds):
        raise SettingsError(NOT_AWAITED, name)
    return on_event


def _truth(value: object, name: str) -> bool:
    if value not in (True, False):
        raise SettingsError(f"{name} can't be {value!r}; give True or False.", name)
    return bool(value)


def _seconds(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise SettingsError(f"{name} can't be {value!r}; give a number of seconds above zero.", name)
    return value


def _environment(variables: object, name: str) -> dict[str, str]:
    """No value is shown in a refusal, since it may be a secret."""
    if not isinstance(variables, Mapping):
        raise SettingsError(f"{name} should be a dict of names and their values.", name)
    texts = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in variables.items()}
    for key, text in texts.items():
        if not isinstance(key, str) or not key or "=" in key or "\0" in key:
            raise SettingsError(f"{key!r} in {name} can't name a variable; give a word without = or NUL.", name)
        if not isinstance(text, str) or "\0" in text:
            raise SettingsError(f"The value of {key} in {name} should be text or a path, with no NUL.", name)
    return texts


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "detach": _truth,
    "python": lambda python, name: trainer_argv(python)[0],
    "output_root": lambda path, name: os.path.abspath(checked_path(path, name)),
    "on_event": check_callback,
    "grace": _seconds,
    "silence_warning": _seconds,
    "silence_limit": _seconds,
    "env": _environment,
}
