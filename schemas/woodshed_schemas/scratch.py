"""Scratch files and folders, made so that another process can clear them when their maker is killed."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SCRATCH = ".partial-"  # never matches `checkpoint-*`, which other programs sort by number
_SCRATCH_NAME = re.compile(rf"{re.escape(SCRATCH)}[0-9a-f]{{12}}(\..*)?")
_TEMPORARY = "woodshed-"
_VARIABLE = "WOODSHED_SCRATCH"  # names a command's temporary folder
_LOCK = "in-use"
_LEDGER = "elsewhere"  # the scratch paths that belong to a folder but lie outside it, each ended by a zero byte


def _token() -> str:
    return uuid.uuid4().hex[:12]


def _note(path: Path) -> None:
    folder = os.environ.get(_VARIABLE)
    if folder:
        with suppress(OSError), open(Path(folder, _LEDGER), "ab") as ledger:
            ledger.write(os.fsencode(path.absolute()) + b"\0")


def scratch_beside(path: Path) -> Path:
    """A name in the same folder, from which a file can be renamed to `path`."""
    scratch = path.with_name(f"{SCRATCH}{_token()}{path.suffix}")
    _note(scratch)
    return scratch


@contextmanager
def scratch_folder_beside(path: Path) -> Iterator[Path]:
    """What killed processes left in the same place is cleared first."""
    _sweep(path.parent, SCRATCH)
    with _held(scratch_beside(path.parent / "folder")) as folder:
        yield folder


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder for one command, among the system's temporary files. Those of killed commands are cleared first."""
    parent = Path(tempfile.gettempdir())
    _sweep(parent, _TEMPORARY)
    with _held(parent / f"{_TEMPORARY}{_token()}", 0o700) as folder:
        yield folder


def scratch_environment(folder: Path) -> dict[str, str]:
    """With these variables, all of a process's scratch files are either in `folder` or listed there."""
    return {"TMPDIR": str(folder), _VARIABLE: str(folder)}


def clear(folder: Path) -> None:
    """Remove a scratch folder, and first what it lists, so that a kill in between loses no trace."""
    listed = b""
    with suppress(OSError):
        listed = (folder / _LEDGER).read_bytes()
    for entry in listed.split(b"\0"):
        path = Path(os.fsdecode(entry))
        if _SCRATCH_NAME.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _lock(folder: Path, stack: ExitStack) -> bool:
    """The system frees a lock however its holder ends. Some file systems have no locks."""
    from filelock import FileLock  # the guard imports this module, and has to stay small

    try:
        stack.enter_context(FileLock(folder / _LOCK, blocking=False))
    except (OSError, NotImplementedError):
        return False
    return True


@contextmanager
def _held(folder: Path, mode: int = 0o777) -> Iterator[Path]:
    with ExitStack() as stack:
        folder.mkdir(mode)
        stack.callback(clear, folder)
        if _lock(folder, stack):
            (folder / _LEDGER).touch()  # only a folder that has one is swept, so none is before it is locked
        yield folder


def _is_own(folder: Path) -> bool:
    """Other users can put folders and links among the temporary files."""
    return not folder.is_symlink() and (os.name == "nt" or folder.stat().st_uid == os.getuid())


def _sweep(parent: Path, prefix: str) -> None:
    for folder in parent.glob(prefix + "[0-9a-f]" * 12):
        with suppress(OSError):
            with ExitStack() as stack:
                abandoned = _is_own(folder) and (folder / _LEDGER).exists() and _lock(folder, stack)
            if abandoned:
                clear(folder)
