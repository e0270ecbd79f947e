"""The errors that reach a person as one sentence, and the exit codes that go with them."""

import errno
import os
import re
import sys
from enum import IntEnum
from typing import Any

NO_CHECKPOINT = "no_checkpoint"  # the `cause` of an error after which there is nothing to resume from
_FULL_ON_WINDOWS = (39, 112)


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    STOPPED = 3


class WoodshedError(Exception):
    """A failure whose message names the cause and the remedy, so it needs no traceback."""


class NoCheckpointError(WoodshedError):
    """A run that has saved has no whole checkpoint left."""


class SettingsError(WoodshedError, ValueError):
    """A request refused before any work was done. `argument` is the setting to change.

    `retry` holds settings with which it would be accepted, where only the one who refuses can know them.
    """

    def __init__(self, message: str, argument: str | None = None, retry: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.argument = argument
        self.retry = retry or {}


class NameTakenError(SettingsError):
    """An output's name was taken while it was being made. The finished work lies where the message says."""


def first_line(error: BaseException) -> str:
    """What another library's error says, short enough to stand within one of our sentences."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def _error_number(error: BaseException) -> int | None:
    """The system's. safetensors gives it only in its text, and torch raises an error of its own over the first."""
    for one in (error, error.__cause__ or error.__context__):
        if isinstance(one, OSError) and one.errno:
            return one.errno
        stated = re.search(r"\(os error (\d+)\)|kind: StorageFull", str(one))
        if stated and (stated[1] is None or (sys.platform == "win32" and int(stated[1]) in _FULL_ON_WINDOWS)):
            return errno.ENOSPC
        if stated and sys.platform != "win32":
            return int(stated[1])
    return None


def is_disk_full(error: BaseException) -> bool:
    return _error_number(error) in (errno.ENOSPC, errno.EDQUOT)


def write_cause(error: BaseException) -> str:
    """Why a write failed, in the same words whichever library made it."""
    number = _error_number(error)
    if is_disk_full(error):
        return f"the disk is full: {os.strerror(number or errno.ENOSPC)}"
    return getattr(error, "strerror", None) or (os.strerror(number) if number else first_line(error))


def why_unwritten(error: BaseException, remedy: str = "check the folder and try again") -> str:
    """Completes "... can't be written". `remedy` is for any cause but a lack of room."""
    if is_disk_full(error) or _error_number(error) == errno.EFBIG:
        remedy = "free some space, or choose a place on another disk, and try again"
    return f"({write_cause(error)}); {remedy}."


def system_failure(error: OSError) -> str:
    """The sentence for an error that nothing nearer to it has explained."""
    if is_disk_full(error):
        return f"{error.filename or 'A file'} can't be written {why_unwritten(error)}"
    where = f" at {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{where}; mend that and try again."
