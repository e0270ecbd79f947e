"""The errors that reach a person as one sentence, and the exit codes that go with them."""

from enum import IntEnum
from typing import Any

NO_CHECKPOINT = "no_checkpoint"  # the `cause` of an error after which there is nothing to resume from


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
