"""Holding a run that nothing is training, so that nothing starts to."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder, Status

from .status import status


@contextmanager
def held_idle(run: RunFolder) -> Iterator[Status]:
    from filelock import FileLock, Timeout  # a fifth of the host's size

    run.read_settings()
    now = status(run)
    if now.state not in FINAL_STATES:
        raise SettingsError(f"{run.path} is {now.state}; stop it first, which saves its work.", "run")
    with ExitStack() as stack:
        with suppress(OSError):  # Nothing can train a run on a disk that can only be read.
            try:
                stack.enter_context(FileLock(run.lock_file, timeout=5))
            except Timeout:
                raise SettingsError(f"{run.path} is in use; stop it first, or try again.", "run") from None
        yield now
