"""Asking a job for a checkpoint now."""

import math
import uuid
from pathlib import Path

from woodshed_schemas.errors import WoodshedError, write_cause
from woodshed_schemas.files import remove_file
from woodshed_schemas.runs.folder import FINAL_STATES

from ..guard.tree import until
from .connection import Connection
from .result import newest_checkpoint

_LOOK_SECONDS = 0.05


def save_now(connection: Connection, timeout: float | None) -> Path | None:
    """The newest checkpoint, once the trainer has saved, or has left and so has nothing more to save."""
    if _has_trainer(connection):
        _request(connection, timeout)
    return newest_checkpoint(connection.run, connection.status().cause)


def _has_trainer(connection: Connection) -> bool:
    now = connection.status()
    return now.state not in FINAL_STATES and not now.released


def _request(connection: Connection, timeout: float | None) -> None:
    run = connection.run
    request = run.save_request(uuid.uuid4().hex[:12])
    try:
        request.touch()
    except OSError as error:
        raise WoodshedError(f"{run.path} can't be written to ({write_cause(error)}), so the job can't save.") from None
    woken = False

    def answered() -> bool:
        nonlocal woken
        if not request.exists() or not _has_trainer(connection):
            return True
        if connection.status().state == "paused":  # A frozen trainer can write nothing.
            woken = True
            connection.order("resume")
        return False

    try:
        if not until(answered, math.inf if timeout is None else timeout, _LOOK_SECONDS):
            raise TimeoutError(f"{run.path} has not saved within {timeout:g} s.")
    finally:
        remove_file(request)
        if woken:
            connection.order("pause")
