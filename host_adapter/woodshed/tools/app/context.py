"""Runs a job under an assistant app's `context`: its buttons steer the job, and the job feeds its progress bar."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import woodshed
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Event, Note, Phase, Preview, Step, Warn
from woodshed_schemas.settings import Settings

_LOOK_SECONDS = 0.02  # no call waits on three threading.Events at once, so they are polled


class Signal(Protocol):
    def is_set(self) -> bool: ...


class Context(Protocol):
    """The app's own object, one for each call of a tool."""

    @property
    def root(self) -> str | os.PathLike[str]: ...
    @property
    def job_id(self) -> object: ...
    @property
    def cancel_event(self) -> Signal: ...
    @property
    def run_event(self) -> Signal:
        """Cleared means paused."""

    @property
    def adjustment_event(self) -> Signal | None:
        """Set to finish the epoch and hand `adjustment_request` back to the app."""

    @property
    def adjustment_request(self) -> Mapping[str, Any] | None: ...
    def log(self, text: str, /) -> object: ...
    def progress(self, percent: int, message: str, /, **details: Any) -> object: ...
    def preview(self, path: Path, /, *, epoch: int, next_epoch: int, prompt: str, seed: int, steps: int) -> object: ...


class ToolExecutionError(RuntimeError):
    """The request was refused, or the training failed."""


class ToolCancelled(RuntimeError):
    """`cancel_event` was set. The work so far is saved."""


class ToolAdjustmentRequested(RuntimeError):
    """The run stopped at an epoch's end. `details` has `checkpoint`, `completed_epochs` and `updates`."""

    def __init__(self, message: str, details: dict[str, Any]) -> None:
        super().__init__(message)
        self.details = details


@dataclass(frozen=True)
class Binding:
    execution_error: Callable[[str], BaseException] = ToolExecutionError
    cancelled: Callable[[str], BaseException] = ToolCancelled
    adjustment_requested: Callable[[str, dict[str, Any]], BaseException] = ToolAdjustmentRequested
    output_root: Path | None = None
    python: str | None = None


_binding = Binding()


def bind(
    *,
    execution_error: Callable[[str], BaseException] = ToolExecutionError,
    cancelled: Callable[[str], BaseException] = ToolCancelled,
    adjustment_requested: Callable[[str, dict[str, Any]], BaseException] = ToolAdjustmentRequested,
    output_root: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
) -> None:
    """Name the app's own exception classes, the folder that every run must lie in, and the trainer's interpreter.

    Each call replaces the last, so `bind()` restores the defaults.
    """
    global _binding
    root = Path(output_root).expanduser().absolute() if output_root else None
    _binding = Binding(execution_error, cancelled, adjustment_requested, root, os.fspath(python) if python else None)


def bound() -> Binding:
    return _binding


@contextmanager
def tool_errors() -> Iterator[None]:
    """Within this, a refusal or a failure of Woodshed's surfaces as the app's own error class."""
    try:
        yield
    except WoodshedError as error:
        raise bound().execution_error(str(error)) from error


@dataclass(frozen=True)
class Share:
    """One job's part of a progress bar that several jobs fill in turn."""

    start: float = 0  # the ends of its stretch of the bar, within 0..1
    end: float = 1
    label: str = ""  # put before each message
    epochs_before: int = 0  # added to its epoch numbers
    total_epochs: int | None = None  # of all the jobs
    prompt: str = ""  # handed back with a preview that has none of its own

    def percent(self, fraction: float) -> int:
        """100 is for the caller to say, once it has verified the files."""
        return min(99, max(1, round(100 * (self.start + (self.end - self.start) * fraction))))


WHOLE = Share()


def run_job(context: Context, settings: Mapping[str, Any], share: Share = WHOLE) -> "woodshed.Result":
    """Start a job with the bound output root and interpreter, and `drive` it."""
    if context.cancel_event.is_set():
        raise bound().cancelled("Training was cancelled before it began.")
    with tool_errors():
        job = woodshed.start(**settings, python=bound().python, output_root=bound().output_root)
    return drive(context, job, share)


def drive(context: Context, job: "woodshed.Job", share: Share = WHOLE) -> "woodshed.Result":
    """Follow `job` to its end. Returns only if it is done, and otherwise raises one of the three bound errors.

    The context is called on this thread alone. However this ends, no process of the job is left.
    """
    over = threading.Event()
    steering = threading.Thread(target=_apply_signals, args=(context, job, over), name="woodshed-steer", daemon=True)
    with tool_errors(), job:
        steering.start()
        try:
            reporter = _ContextReporter(context, job.run.read_settings(), share)
            for event in job.events():
                reporter.report(event)
            result = job.wait()
        finally:
            over.set()
            steering.join()
    if result.state == "done":
        return result
    if context.cancel_event.is_set():
        saved = f" Its work is saved in {result.checkpoint}." if result.checkpoint else ""
        raise bound().cancelled(f"Training was cancelled.{saved}")
    if result.state != "stopped":
        raise bound().execution_error(result.error or f"Training was {result.state}; see {job.run.log_file}.")
    if not _adjusting(context):
        raise bound().cancelled(f"Training was stopped; resume {job.run.path} to carry on.")
    details = {
        "checkpoint": str(result.checkpoint or ""),
        "completed_epochs": result.completed_epochs,
        "updates": dict(context.adjustment_request or {}),
    }
    raise bound().adjustment_requested("Training stopped at the end of the epoch, to take the new settings.", details)


def _adjusting(context: Context) -> bool:
    signal = getattr(context, "adjustment_event", None)
    return signal is not None and signal.is_set()


def _apply_signals(context: Context, job: "woodshed.Job", over: threading.Event) -> None:
    """Pass on each change of the app's signals once: a repeated stop would force the first."""
    paused = adjusting = False
    while not over.wait(_LOOK_SECONDS):
        if context.cancel_event.is_set():
            job.stop()
            return
        if paused == context.run_event.is_set():
            paused = not paused
            if paused:
                job.pause()
            else:
                job.resume()
        # A stop wakes a paused job, so an adjustment waits until the user lets it run.
        if not paused and not adjusting and _adjusting(context):
            adjusting = True
            job.stop(after_epoch=True)


class _ContextReporter:
    """Turns events into the context's calls."""

    def __init__(self, context: Context, settings: Settings, share: Share) -> None:
        self.context = context
        self.settings = settings
        self.share = share
        self.percent = share.percent(0)
        self.details: dict[str, Any] = {}

    def report(self, event: Event) -> None:
        share = self.share
        if isinstance(event, Step):
            epoch = share.epochs_before + event.epoch
            epochs = share.total_epochs or event.total_epochs
            self.percent = max(self.percent, share.percent(event.global_step / max(1, event.total_steps)))
            self.details = {
                "current_step": event.global_step,
                "total_steps": event.total_steps,
                "epoch": epoch,
                "total_epochs": epochs,
                "unit": "step",
            }
            self._progress(f"Step {event.global_step} of {event.total_steps}, epoch {epoch} of {epochs}")
        elif isinstance(event, Phase):
            part = f" {event.done / event.total:.0%}" if event.total else ""
            self._progress(f"{event.phase.capitalize()}{part} {event.detail}".strip())
        elif isinstance(event, Note | Warn):
            self.context.log(share.label + event.message)
        elif isinstance(event, Preview) and event.path:
            epoch = share.epochs_before + event.epoch
            every = self.settings.preview_every_epochs
            self.context.preview(
                Path(event.path),
                epoch=epoch,
                next_epoch=epoch + every if every else 0,
                prompt=event.prompt or share.prompt,
                seed=self.settings.preview_seed,
                steps=self.settings.preview_steps or 0,
            )

    def _progress(self, message: str) -> None:
        self.context.progress(self.percent, self.share.label + message, **self.details)
