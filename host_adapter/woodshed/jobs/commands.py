"""The short commands, as Python calls. Each refuses what it can at once, then asks a trainer and waits for it."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack

from pydantic import BaseModel

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.events import Done, Error, Event, Stopped
from woodshed_schemas.messages import action, unpacked
from woodshed_schemas.protocol.items import Inspection
from woodshed_schemas.protocol.requests import (
    CacheListing,
    CacheRequest,
    HubListing,
    LabelsWritten,
    Plan,
    Prepared,
    Written,
)
from woodshed_schemas.runs.any_adapter import with_local_adapters
from woodshed_schemas.runs.resolve import HubFiles, resolve_label, resolve_settings
from woodshed_schemas.scratch import temporary_folder
from woodshed_schemas.settings import validated

from .child import Ending, Exited, child_process, events_of, last_line
from .keywords import LabelKeywords, Place, Recipe
from .launch import trainer_argv, trainer_environment
from .options import Cancel, check_callback

Answer = TypeVar("Answer", bound=BaseModel)
OnEvent = Callable[[Event], object] | None

_GRACE_SECONDS = 3  # for a trainer to end by itself; nothing here is lost by a kill


class CommandStopped(WoodshedError):
    """The trainer was told to stop before it had an answer."""

    @classmethod
    def before(cls, command: str) -> "CommandStopped":
        return cls(f"Stopped before `{command}` had finished; run it again to carry on.")


class TrainerDied(WoodshedError):
    def __init__(self, problem: str) -> None:
        super().__init__(problem + "; try " + action("doctor") + ".")
        self.problem = problem


def inspect(
    data: Place | None = None,
    *,
    out: Place | None = None,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **settings: Unpack[Recipe],
) -> Inspection:
    """What would be used from each file, and why any is skipped. Downloads no model."""
    values = _checked({**settings, "data": data, "out": out}, python, on_event, cancel)
    return ask("inspect", values, Inspection, python=python, on_event=on_event, cancel=cancel)


def label(
    data: Place | None = None,
    *,
    out: Place,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **settings: Unpack[LabelKeywords],
) -> LabelsWritten:
    """Write what is known of each song into the folder `out`, to be corrected there and given back as `labels`."""
    request, scanning = resolve_label({**settings, "data": data, "out": out}, hub_lister(python, cancel))
    values = _given(scanning) | _given(request)
    return ask("label", values, LabelsWritten, python=python, on_event=on_event, cancel=cancel)


def plan(
    data: Place | None = None,
    *,
    out: Place | None = None,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **settings: Unpack[Recipe],
) -> Plan:
    """A run's time, memory, disk and download, from a short probe of this machine."""
    values = _checked({**settings, "data": data, "out": out}, python, on_event, cancel)
    return ask("plan", values, Plan, python=python, on_event=on_event, cancel=cancel)


def prepare(
    data: Place | None = None,
    *,
    out: Place | None = None,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **settings: Unpack[Recipe],
) -> Prepared:
    """Fill the cache without training."""
    values = _checked({**settings, "data": data, "out": out}, python, on_event, cancel)
    return ask("prepare", values, Prepared, python=python, on_event=on_event, cancel=cancel)


def cache(
    cache: Place | None = None,
    *,
    clear: bool = False,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
) -> CacheListing:
    """What the cache holds, by default the user's. With `clear`, that is removed."""
    request = validated(CacheRequest, {"cache": cache, "clear": clear})
    return ask("cache", request.model_dump(), CacheListing, python=python, on_event=on_event, cancel=cancel)


def hub_files(repo: str, python: Place | None = None, cancel: Cancel = None) -> list[str]:
    """The files of a hub repository. A trainer asks, since it knows how to outlast the hub, and when to give up."""
    return ask("hub-files", {"repo": repo}, HubListing, python=python, cancel=cancel).files


def hub_lister(python: Place | None, cancel: Cancel = None) -> HubFiles:
    """`hub_files` on the trainer's interpreter, since the host's own may lack the hub's library."""
    return partial(hub_files, python=python, cancel=cancel)


def with_hub_adapters(
    values: Mapping[str, Any], python: Place | None, on_event: OnEvent = None, cancel: Cancel = None
) -> dict[str, Any]:
    """A request in which each adapter that was a hub id is downloaded, and given by its path."""

    def fetch(name: str) -> str:
        return ask("hub-adapter", {"name": name}, Written, python=python, on_event=on_event, cancel=cancel).path

    return with_local_adapters(values, fetch)


def _checked(values: Mapping[str, Any], python: Place | None, on_event: OnEvent, cancel: Cancel) -> dict[str, Any]:
    return _given(resolve_settings(with_hub_adapters(values, python, on_event, cancel), hub_lister(python, cancel)))


def _given(request: BaseModel) -> dict[str, Any]:
    return request.model_dump(exclude_unset=True)


def ask(
    command: str,
    values: Mapping[str, Any],
    answer: type[Answer],
    *,
    python: Place | None = None,
    on_event: OnEvent = None,
    env: Mapping[str, str] | None = None,
    cancel: threading.Event | None = None,
    scratch: Path | None = None,
) -> Answer:
    """Run one of the trainer's commands. However it or this process ends, it goes, and so do its scratch files.

    Setting `cancel`, from any thread, ends the trainer even while it sends no events. `scratch` is a
    `temporary_folder` for a caller who needs to look into it afterwards.
    """
    check_callback(on_event)
    argv = [*trainer_argv(python), "--command", command, "--spec", "-"]
    environment = {**trainer_environment(python), **(env or {})}
    spec = json.dumps(values, default=str).encode()
    with tempfile.TemporaryFile() as log, ExitStack() as stack:
        folder = scratch or stack.enter_context(temporary_folder())
        trainer = child_process(argv, environment, spec, log=log, scratch=folder, grace=_GRACE_SECONDS, cancel=cancel)
        with trainer as child:
            ending = read_events(child, on_event)
        cancelled = bool(cancel and cancel.is_set())
        return answer_of(command, ending, answer, cancelled, Exited(child.returncode, last_line(log)))


def answer_of(command: str, ending: Ending | None, answer: type[Answer], cancelled: bool, exited: Exited) -> Answer:
    """What a trainer's last event means for its caller. `exited` explains why there was none."""
    if isinstance(ending, Done):
        return answer.model_validate(unpacked(ending.answer))
    if isinstance(ending, Error):
        raise SettingsError(ending.message, ending.argument) if ending.refused else WoodshedError(ending.message)
    if isinstance(ending, Stopped) or cancelled:
        raise CommandStopped.before(command)
    cause = exited.last_words or "it said nothing, so it may have been killed for memory"
    raise TrainerDied(f"The trainer ended with code {exited.code} ({cause})")


def read_events(child: "subprocess.Popen[bytes]", on_event: OnEvent) -> Ending | None:
    for event in events_of(child):
        if isinstance(event, Ending):
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
            return event
        if on_event:
            on_event(event)
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    return None
