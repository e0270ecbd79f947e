"""The process's edges: where events are written, what signals mean, and how a failure is worded."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from woodshed_schemas.errors import (
    NO_CHECKPOINT,
    Exit,
    NoCheckpointError,
    SettingsError,
    WoodshedError,
    is_disk_full,
    why_unwritten,
)
from woodshed_schemas.events import PREFIX, Done, Error, Event, Stopped
from woodshed_schemas.messages import action, setting

from .libraries import lacking
from .shortage import out_of_memory, page_file_full
from .watch import Watch

Ending = Done | Stopped | Error


def take_stdout() -> Callable[[Event], None]:
    """Keep stdout for events alone. Anything else printed there could glue itself to the front of one."""
    sys.stdout.flush()
    descriptor = os.dup(1)
    os.dup2(2, 1)

    def write(event: Event) -> None:
        line = f"{PREFIX}{event.as_json()}\n".encode()
        while line:
            line = line[os.write(descriptor, line) :]

    return write


def stop_on_signals(watch: Watch, *, second_interrupt_forces: bool) -> None:
    def handle(number: int, frame: object) -> None:
        if watch.reason and number == signal.SIGINT and second_interrupt_forces:
            raise KeyboardInterrupt
        watch.reason = f"it received {signal.Signals(number).name}"

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        # What the parent ignores stays ignored for SIGHUP, or `nohup` would mean nothing.
        if hasattr(signal, name) and not (name == "SIGHUP" and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN):
            signal.signal(getattr(signal, name), handle)


def describe(error: Exception) -> Error:
    """One sentence for the user. What was not foreseen also leaves its traceback in the log."""
    if isinstance(error, SettingsError):
        return Error(message=str(error), refused=True, argument=error.argument, retry=error.retry, cause=None)
    if isinstance(error, WoodshedError):
        return Error(message=str(error), cause=NO_CHECKPOINT if isinstance(error, NoCheckpointError) else None)
    if is_disk_full(error):
        return Error(message=f"The trainer can't write {why_unwritten(error)}")
    with suppress(OSError):
        traceback.print_exception(error)
    text = (str(error).strip() or "no reason given").splitlines()[0].rstrip(".")
    if page_file_full(error):
        return Error(
            message="Windows' page file is too small for this model; close other programs, or enlarge it under "
            "Advanced system settings, Performance, Virtual memory."
        )
    if isinstance(error, ModuleNotFoundError):
        return describe(lacking(text))
    if isinstance(error, ImportError):
        return Error(message=f"The trainer can't import what it needs ({text}); try " + action("doctor") + ".")
    if out_of_memory(error):
        return Error(
            message="The trainer ran out of memory; close other programs, or set a lower memory budget or shorter "
            "clips, or on a GPU try " + setting("device", "cpu") + "."
        )
    return Error(message=f"The trainer failed with {type(error).__name__}: {text}.")


def exit_code(ending: Ending) -> Exit:
    if isinstance(ending, Error):
        return Exit.REFUSED if ending.refused else Exit.FAILED
    return Exit.DONE if isinstance(ending, Done) else Exit.STOPPED
