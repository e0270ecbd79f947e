"""The lines that the trainer writes: `PROGRESS_JSON:` and one strict-JSON object."""

import json
import time
from typing import Any, Literal, get_args

from pydantic import ConfigDict, Field, ValidationError, model_validator

from .messages import packed
from .protocol.report import Kind, Summary
from .protocol.text import Packed, Text
from .runs.migrations import with_cause

PREFIX = "PROGRESS_JSON:"
REQUESTED = "a stop was requested"  # the usual `reason` of `stopped`
_PHASE_TITLES = {
    "install": "Installing",
    "download": "Downloading",
    "scan": "Reading",
    "listen": "Listening",
    "encode": "Encoding",
    "load": "Loading",
    "probe": "Estimating",
    "validate": "Measuring",
    "plan": "Planning",
    "caption": "Describing",
    "preview": "Previewing",
    "sample": "Creating",
    "compare": "Comparing",
    "save": "Saving",
    "check": "Checking",
}


class BaseEvent(Packed):
    model_config = ConfigDict(extra="ignore", frozen=True, allow_inf_nan=False, defer_build=True)

    time: float = Field(default_factory=time.time)

    def as_json(self) -> str:
        """ASCII only, so that no console or pipe encoding can damage it."""
        fields = self.model_dump(mode="json")
        return json.dumps(packed({"event": fields.pop("event"), **fields}, self), allow_nan=False)


class Phase(BaseEvent):
    """Progress outside the steps: download, scan, listen, encode, load, validate, preview, save or check."""

    event: Literal["phase"] = "phase"
    phase: str = ""
    done: int = 0
    total: int = 0
    detail: str = ""
    seconds_left: float | None = None

    @property
    def title(self) -> str:
        return _PHASE_TITLES.get(self.phase, self.phase.capitalize())


class Pace(BaseEvent):
    """A sign of life within a step, with the times that a stop's grace period must allow for."""

    event: Literal["pace"] = "pace"
    done: int = 0  # clips of the current step
    total: int = 0
    clip_seconds: float = 0
    save_seconds: float = 0


class Step(BaseEvent):
    event: Literal["step"] = "step"
    global_step: int = 0
    total_steps: int = 0
    epoch: int = 0  # the one in progress, from 1
    total_epochs: int = 0
    loss: float | None = None
    lr: float | None = None
    grad_norm: float | None = None
    seconds_per_step: float | None = None
    seconds_left: float | None = None
    metrics: dict[str, float] = {}


class EpochEnd(BaseEvent):
    event: Literal["epoch_end"] = "epoch_end"
    epoch: int = 0  # from 1
    global_step: int = 0
    preview_path: str = ""


class Validation(BaseEvent):
    event: Literal["validation"] = "validation"
    global_step: int = 0
    loss: float | None = None
    base_loss: float | None = None
    from_adapter: bool = False  # `base_loss` is of the adapter that the run started from
    best: bool = False
    by_level: dict[str, float] = {}


class Checkpoint(BaseEvent):
    event: Literal["checkpoint"] = "checkpoint"
    global_step: int = 0
    path: str = ""


class Preview(BaseEvent):
    event: Literal["preview"] = "preview"
    global_step: int = 0
    epoch: int = 0
    path: str = ""
    base_path: str = ""
    prompt: str = ""
    note: Text = ""  # how it was played
    inpainted: bool = False  # parts of it were given, not generated


class Songs(BaseEvent):
    """What a run of songs has settled on, at each start. A song's versions count as one."""

    event: Literal["songs"] = "songs"
    songs: int = 0  # with those that are held out
    held_out: int = 0
    trigger: str | None = None


class Note(BaseEvent):
    """A choice that the trainer made for the user, such as the run's length."""

    event: Literal["note"] = "note"
    message: Text = ""


class Warn(BaseEvent):
    event: Literal["warning"] = "warning"
    message: Text = ""


class Done(BaseEvent):
    event: Literal["done"] = "done"
    global_step: int = 0
    completed_epochs: int = 0
    adapter: str | None = None
    best: str | None = None
    checkpoint: str | None = None
    report: str | None = None
    verdict: Kind | None = None
    message: Text = ""  # the verdict in plain words
    summary: Summary | None = None
    answer: dict[str, Any] | None = None  # from a command other than `train`


class Stopped(BaseEvent):
    event: Literal["stopped"] = "stopped"
    global_step: int = 0
    completed_epochs: int = 0
    checkpoint: str | None = None  # None if the stop came before there was anything to save
    reason: str = ""


class Error(BaseEvent):
    event: Literal["error"] = "error"
    message: Text = ""
    refused: bool = False  # the request was at fault, and no training was done
    argument: str | None = None
    retry: dict[str, Any] = {}  # settings with which the request would be accepted, where they are known
    cause: str | None = None  # for programs: `no_checkpoint`, or None

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        return with_cause(fields, "message")


Event = (
    Phase | Pace | Step | EpochEnd | Validation | Checkpoint | Preview | Songs | Note | Warn | Done | Stopped | Error
)
FINAL = ("done", "stopped", "error")
_KINDS: dict[str, Any] = {kind.model_fields["event"].default: kind for kind in get_args(Event)}


def parse_event(text: str | bytes) -> Event | None:
    """Read one JSON object; None if it is no known event. A field of the wrong type takes its default."""
    try:
        fields = json.loads(text.decode("utf-8", "replace") if isinstance(text, bytes) else text)
        kind = _KINDS[fields["event"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    try:
        return kind.model_validate(fields)
    except ValidationError as report:
        wrong = {error["loc"][0] for error in report.errors() if error["loc"]}
        return kind.model_validate({name: fields[name] for name in kind.model_fields.keys() & fields.keys() - wrong})
