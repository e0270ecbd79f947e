"""The errors that reach a person as one sentence, and the exit codes that go with them."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    STOPPED = 3


class WoodshedError(Exception):
    """A failure whose message names the cause and the remedy, so it needs no traceback."""


class SettingsError(WoodshedError, ValueError):
    """A request refused before any work was done. `argument` is the setting to change."""

    def __init__(self, message: str, argument: str | None = None) -> None:
        super().__init__(message)
        self.argument = argument
