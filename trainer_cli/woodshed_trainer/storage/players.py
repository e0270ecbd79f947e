"""How a run asks this user's warm players, whichever program started them, to give their memory back."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from .cache_folder import cache_folder

_WAIT_SECONDS = 3  # an idle player goes at once, and one that is at work goes after its take


def _folder() -> Path:
    return cache_folder(None) / "players"


@contextmanager
def registered() -> Iterator[Path]:
    """Gives a file that appears when the player is to leave. The system frees its lock however it ends."""
    lock = _folder() / f"{uuid.uuid4().hex}.lock"
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # then only its idle time ends it
            stack.enter_context(FileLock(lock))
        yield lock.with_suffix(".leave")


def dismiss_players() -> None:
    locks = sorted(_folder().glob("*.lock"))
    for lock in locks:
        with suppress(OSError):
            lock.with_suffix(".leave").touch()
    for lock in locks:
        with suppress(OSError, NotImplementedError):
            with FileLock(lock, timeout=_WAIT_SECONDS):
                lock.with_suffix(".leave").unlink()
            lock.unlink()
