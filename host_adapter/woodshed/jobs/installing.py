"""Building the trainer's own environment. `bootstrap.py` does the work, as a child that can't outlive this process."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from woodshed_schemas.errors import SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.events import Done, Error, Phase
from woodshed_schemas.scratch import temporary_folder

from .child import child_process
from .commands import CommandStopped, read_events
from .keywords import Place
from .launch import checked_path, guard_environment
from .options import OnEvent, check_callback

_VENV = "woodshed-venv"  # a name of our own, since an environment that can't be mended is emptied
_GRACE_SECONDS = 3
_LOCK_SECONDS = 0.1  # between looks at `cancel`
_CAUSE_LINES = 6
_STOPPED = "Stopped before the trainer was installed; call install_trainer again to carry on."


def install_trainer(
    folder: Place, on_event: OnEvent | None = None, *, torch: str | None = None, cancel: threading.Event | None = None
) -> Path:
    """Build the trainer's environment within `folder`, and return the interpreter to give as `python`.

    It returns at once if that is up to date, so call it at every start. An unfinished install is taken up again.

    on_event: is given `phase` events, named `install` and `download`, and `note` events.
    torch: the build, such as "cpu", "xpu" or "rocm7.2", which is remembered. The default suits an NVIDIA card.
    cancel: setting it, from any thread, ends the call with CommandStopped.
    """
    check_callback(on_event)
    place = checked_path(folder, "folder")
    if not place.strip():
        raise SettingsError("The folder is empty; give a path.", "folder")
    venv = Path(os.path.abspath(place), _VENV)
    argv = [sys.executable, str(_bootstrap()), "--trainer", str(venv), *([] if torch is None else [str(torch)])]
    # With the host's libraries in sight, pip would leave them out of the new environment.
    environment = guard_environment() | {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
    with _alone(venv, on_event, cancel), tempfile.TemporaryFile() as log, temporary_folder() as scratch:
        installer = child_process(argv, environment, b"", log=log, scratch=scratch, grace=_GRACE_SECONDS, cancel=cancel)
        with installer as child:
            ending = read_events(child, on_event)
        if isinstance(ending, Done) and ending.answer:
            return Path(ending.answer["python"])
        if isinstance(ending, Error):
            raise SettingsError(ending.message, ending.argument)
        if cancel and cancel.is_set():
            raise CommandStopped(_STOPPED)
        raise WoodshedError(_last_lines(log) or "The installer was killed; call install_trainer again to carry on.")


def _bootstrap() -> Path:
    """A wheel puts it beside the packages, with the two files that it reads."""
    packages = Path(__file__).resolve().parents[2]
    shipped = packages / "woodshed_installer" / "bootstrap.py"
    return shipped if shipped.is_file() else packages.parent / "bootstrap.py"


@contextmanager
def _alone(venv: Path, on_event: OnEvent | None, cancel: threading.Event | None) -> Iterator[None]:
    """Two pips in one environment would spoil it, so a second install waits for the first."""
    import filelock  # as elsewhere, only a host that needs it carries it in memory

    lock = filelock.FileLock(venv.with_suffix(".lock"), timeout=_LOCK_SECONDS)
    announced = False
    with ExitStack() as stack:
        while not lock.is_locked:
            if cancel and cancel.is_set():
                raise CommandStopped(_STOPPED)
            try:
                venv.parent.mkdir(parents=True, exist_ok=True)
                with suppress(filelock.Timeout):
                    stack.enter_context(lock)
            except OSError as error:
                problem = f"{venv.parent} can't be written to {why_unwritten(error, 'choose another folder')}"
                raise SettingsError(problem, "folder") from None
            if on_event and not lock.is_locked and not announced:
                on_event(Phase(phase="install", detail="Waiting for another install in this folder"))
                announced = True
        yield


def _last_lines(log: IO[bytes]) -> str:
    """pip's own words, and then the installer's remedy."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
    lines = [line[:500] for line in log.read().decode("utf-8", "replace").splitlines() if line.strip()]
    return "\n".join(lines[-_CAUSE_LINES:])
