"""Writes that overwrite nobody's work, and that a crash or a power cut can't leave half done."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import SettingsError

SCRATCH = ".partial-"  # never matches `checkpoint-*`, which other programs sort by number


def check_unused(path: Path, remedy: str = "choose another name") -> None:
    """Refuse an output whose name is taken, even by a link that leads nowhere."""
    if os.path.lexists(path):
        raise SettingsError(f"{path} already exists and Woodshed never overwrites; {remedy}.", "out") from None


def scratch_beside(path: Path) -> Path:
    return path.with_name(f"{SCRATCH}{uuid.uuid4().hex[:12]}{path.suffix}")


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk. Windows can't open a folder for this."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def new_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch name, which takes the place of `path` once it is whole."""
    scratch = scratch_beside(path)
    try:
        yield scratch
        if durable:
            sync(scratch)
        os.replace(scratch, path)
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
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` once it is whole and synced.

    No system swaps two folders portably, so one already there steps aside first, under a name
    from which `recover` puts it back.
    """
    scratch, aside = scratch_beside(path), path.with_name(f".previous-{path.name}")
    scratch.mkdir()
    try:
        yield scratch
        for inner in (*scratch.rglob("*"), scratch):
            sync(inner)
        if path.exists():
            shutil.rmtree(aside, ignore_errors=True)
            path.rename(aside)
        scratch.rename(path)
        sync(path.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        _settle(aside)


def _settle(aside: Path) -> None:
    path = aside.with_name(aside.name.removeprefix(".previous-"))
    if path.exists():
        shutil.rmtree(aside, ignore_errors=True)
    elif aside.exists():
        aside.rename(path)


def recover(folder: Path) -> None:
    """Finish or undo what a killed process was doing in `new_folder`."""
    for aside in folder.glob(".previous-*"):
        _settle(aside)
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
