"""What to run after a resume was refused: found by trying it against the same checks, and worded for its caller."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal

from ..errors import SettingsError
from ..settings.common import LENGTHS
from .folder import FINAL_STATES, Refusal, RunFolder, Status
from .resolve import HubFiles, check_output, continuation

_SUITS_ANY_MACHINE = {"device": "auto", "devices": 1, "precision": "auto", "strategy": "replicate"}


@dataclass(frozen=True)
class Remedy:
    lead: str  # the words before the command
    run: Path
    changes: dict[str, Any] = field(default_factory=dict)
    command: Literal["resume", "status"] = "resume"

    def as_call(self) -> str:
        values = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in self.changes.items()}
        arguments = [repr(str(self.run)), *(f"{name}={value!r}" for name, value in values.items())]
        return f"woodshed.{self.command}({', '.join(arguments)})"


class ResumeRefused(SettingsError):
    """Its text ends with a call that works. `reason` and `remedy` are the two parts, for other wordings."""

    def __init__(self, reason: str, argument: str | None, remedy: Remedy) -> None:
        super().__init__(in_python(reason, remedy), argument)
        self.reason = reason
        self.remedy = remedy

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.reason, self.argument, self.remedy)


def in_python(reason: str, remedy: Remedy) -> str:
    return reason + f" {remedy.lead} {remedy.as_call()}"


def find_remedy(refusal: Refusal, standing: Status, hub_files: HubFiles, root: Path | None = None) -> Remedy:
    """`standing` is the status of the run that was to be carried on."""
    run = RunFolder(Path(refusal.run))
    if standing.state == "paused":
        return Remedy("To wake it as it is, run:", run.path)
    if standing.state not in FINAL_STATES:
        return Remedy("To see how it is doing, run:", run.path, command="status")
    asked = {name: value for name, value in refusal.changes.items() if value is not None and name != "family"}
    if isinstance(asked.get("out"), str) and os.path.isabs(asked["out"]):
        asked["out"] = Path(asked["out"])  # so that a command can shorten it
    changes = _accepted(run, standing, _answering(refusal, asked, standing), hub_files, root)
    if changes is None or changes == asked:
        return Remedy("Once that is mended, run:", run.path, asked)
    if standing.state == "done" and "out" in changes:
        return Remedy("To train it further, run:", run.path, changes)
    if refusal.argument in asked.keys() - changes.keys():
        return Remedy("To carry on without that change, run:", run.path, changes)
    return Remedy("To carry on, run:", run.path, changes)


def _answering(refusal: Refusal, asked: Mapping[str, Any], standing: Status) -> dict[str, Any]:
    """Only the trainer can check these, so they rest on its word."""
    name = refusal.argument
    if refusal.retry:
        return {**asked, **refusal.retry}
    if name in _SUITS_ANY_MACHINE and name not in asked:
        return {**asked, name: _SUITS_ANY_MACHINE[name]}
    if name in LENGTHS and name not in asked:
        return _longer(asked, standing)
    return {key: value for key, value in asked.items() if key != name or key == "out"}


def _longer(changes: Mapping[str, Any], standing: Status) -> dict[str, Any]:
    others = {name: value for name, value in changes.items() if name not in LENGTHS}
    return others | {"steps": max(2 * standing.global_step, standing.total_steps, 1)}


def _accepted(
    run: RunFolder, standing: Status, changes: dict[str, Any], hub_files: HubFiles, root: Path | None
) -> dict[str, Any] | None:
    """These changes, mended until nothing here refuses them. None if the fault is not among them."""
    if standing.state == "done" and not run.lacks_results() and "out" not in changes:
        changes = changes | {"out": _unused_beside(run.path)}
    for _ in range(len(changes) + 4):  # each may be dropped, and a folder and a length added
        try:
            settings = continuation(run, changes, hub_files)
            if settings.out == run.path and (standing.state != "done" or run.lacks_results()):
                return changes
            check_output(settings.out, root)
        except SettingsError as error:
            name = "model" if error.argument == "family" else error.argument
            if name == "out":
                changes = changes | {"out": _unused_beside(run.path)}
            elif name in changes:
                changes = {key: value for key, value in changes.items() if key != name}
            else:
                return None
            continue
        unextended = standing.state == "done" and not (settings.hours or changes.keys() & set(LENGTHS))
        if not unextended and not (settings.steps and settings.steps <= standing.global_step):
            return changes
        changes = _longer(changes, standing)
    return None


def _unused_beside(run: Path) -> Path:
    names = (run.with_name(f"{run.name}-{number}") for number in count(2))
    return next(name for name in names if not os.path.lexists(name))
