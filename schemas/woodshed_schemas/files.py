"""Writes that overwrite nobody's work, and that a crash or a power cut can't leave half done."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from .errors import SettingsError

SCRATCH = ".partial-"  # never matches `checkpoint-*`, which other programs sort by number
_RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)

_T = TypeVar("_T")


def check_unused(path: Path, remedy: str = "choose another name") -> None:
    """Refuse an output whose name is taken, even by a link that leads nowhere."""
    if os.path.lexists(path):
        raise SettingsError(f"{path} already exists and Woodshed never overwrites; {remedy}.", "out") from None


def scratch_beside(path: Path) -> Path:
    return path.with_name(f"{SCRATCH}{uuid.uuid4().hex[:12]}{path.suffix}")


def _retried(action: Callable[[], _T]) -> _T:
    """Windows refuses a file that another program has open, as a virus scanner or OneDrive has each new one."""
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()


def rename(source: Path, target: Path) -> None:
    _retried(lambda: os.replace(source, target))


def remove_file(path: Path) -> None:
    """It may be gone already."""
    _retried(lambda: path.unlink(missing_ok=True))


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk. Windows can't open a folder for this."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = _retried(lambda: os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR))
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def follow_umask(*paths: Path) -> None:
    """Give the tensor files among `paths` the mode of any new file. safetensors makes them for their owner alone."""
    for path in paths:
        if path.suffix == ".safetensors":
            with suppress(OSError):  # some file systems have no modes
                (ordinary := scratch_beside(path)).touch()
                mode = ordinary.stat().st_mode  # asking for the umask would change it, for every thread
                ordinary.unlink()
                path.chmod(mode)


@contextmanager
def new_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch name, which takes the place of `path` once it is whole."""
    scratch = scratch_beside(path)
    try:
        yield scratch
        follow_umask(scratch)
        if durable:
            sync(scratch)
        rename(scratch, path)
        if durable:
            sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def is_shortage(error: OSError) -> bool:
    """Whether this process was out of descriptors or memory, which says nothing about the file that it asked for."""
    return error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def read_text(path: str | Path) -> str:
    """The file's text, or none; only a shortage raises. Windows denies a read while a file is being replaced."""
    for _ in range(50):
        try:
            return Path(path).read_text(encoding="utf-8", errors="replace") if os.path.isfile(path) else ""
        except PermissionError:
            time.sleep(0.005)
        except OSError as error:
            if is_shortage(error):
                raise
            break
    return ""


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    with new_file(path, durable=durable) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


@contextmanager
def new_folder(path: Path, *, if_held: Path | None = None) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` once it is whole and synced.

    It becomes `if_held` instead, where that is given, when another program won't let go of the one at `path`.
    """
    scratch = scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        follow_umask(*scratch.rglob("*"))
        for inner in (*scratch.rglob("*"), scratch):
            sync(inner)
        try:
            replace_folder(scratch, path)
        except PermissionError:
            if if_held is None:
                raise
            replace_folder(scratch, if_held)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def replace_folder(new: Path, path: Path) -> None:
    """No system swaps two folders portably, so one already there steps aside, to where `recover` finds it."""
    aside = path.with_name(f".previous-{path.name}")
    try:
        if path.exists():
            shutil.rmtree(aside, ignore_errors=True)
            rename(path, aside)
        rename(new, path)
        sync(path.parent)
    finally:
        _finish_replacement(aside)


def remove_folder(path: Path) -> None:
    """It is renamed first, so that a kill leaves no half of it under its name."""
    rename(path, scratch := scratch_beside(path))
    shutil.rmtree(scratch, ignore_errors=True)


def _finish_replacement(aside: Path) -> None:
    path = aside.with_name(aside.name.removeprefix(".previous-"))
    if path.exists():
        shutil.rmtree(aside, ignore_errors=True)
    elif aside.exists():
        rename(aside, path)


def recover(folder: Path) -> None:
    """Finish or undo what a killed process was doing in `new_folder`."""
    for aside in folder.glob(".previous-*"):
        _finish_replacement(aside)
    for scratch in folder.glob(f"{SCRATCH}*"):
        if scratch.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)


def remove_created(folders: list[str]) -> None:
    """The run folder goes whole; its parents go only if nothing else has come to use them."""
    if folders:
        shutil.rmtree(folders[0], ignore_errors=True)
    with suppress(OSError):
        for parent in folders[1:]:
            os.rmdir(parent)
