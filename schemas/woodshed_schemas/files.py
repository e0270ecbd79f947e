"""Writes that overwrite nobody's work, and that a crash or a power cut can't leave half done."""

import ctypes
import errno
import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from .errors import NameTakenError, SettingsError
from .scratch import SCRATCH, scratch_beside, scratch_folder_beside

_RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
_AT_FDCWD = -100  # Linux's
_RENAME_NOREPLACE = 1  # Linux's
_RENAME_EXCL = 4  # macOS's

_T = TypeVar("_T")


def check_unused(path: Path, remedy: str = "choose another name") -> None:
    """Refuse an output whose name is taken, even by a link that leads nowhere."""
    if os.path.lexists(path):
        raise SettingsError(f"{path} already exists and Woodshed never overwrites; {remedy}.", "out") from None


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
                ordinary = scratch_beside(path)
                ordinary.touch()
                mode = ordinary.stat().st_mode  # asking for the umask would change it, for every thread
                ordinary.unlink()
                path.chmod(mode)


@contextmanager
def new_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch name, which replaces `path` once it is whole. For a user's name, see `new_output`."""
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


def _rename_exclusively(source: Path, target: Path) -> bool:
    """Whether the system's own call did it. Older systems lack one, and so do NFS, exFAT on a Mac and many others."""
    if sys.platform == "win32":
        _retried(lambda: os.rename(source, target))  # which never replaces there
        return True
    libc = ctypes.CDLL(None)
    old = os.fsencode(source)
    new = os.fsencode(target)
    if sys.platform == "darwin":
        return bool(libc.renamex_np(old, new, _RENAME_EXCL) == 0)
    return hasattr(libc, "renameat2") and libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_NOREPLACE) == 0


def _relink(source: Path, target: Path) -> bool:
    """Whether a hard link did it. A folder can't have one, nor can any file on FAT."""
    try:
        os.link(source, target)
    except OSError:
        return False
    source.unlink()
    return True


def _rename_over_placeholder(source: Path, target: Path) -> None:
    """Every file system can make an empty file or folder only if its name is free. All that is replaced is that one."""
    if source.is_dir():
        target.mkdir()
    else:
        target.touch(exist_ok=False)
    try:
        os.rename(source, target)  # fails if anything has been put into the folder
    except OSError:
        with suppress(OSError):
            (os.rmdir if source.is_dir() else os.unlink)(target)
        raise


def _rename_if_free(source: Path, target: Path) -> bool:
    """False if anything has the name, even an empty folder or a link that leads nowhere."""
    try:
        if not (_rename_exclusively(source, target) or _relink(source, target)):
            _rename_over_placeholder(source, target)
    except OSError as error:
        if isinstance(error, FileExistsError) or os.path.lexists(target):
            return False
        raise
    return True


def _other_names(path: Path, *, folder: bool) -> Iterator[Path]:
    """try-kept.wav, try-kept-2.wav and so on: visible, short enough for any system, and never the name of a take."""
    suffix = "" if folder else path.suffix
    stem = path.name.removesuffix(suffix).lstrip(".")[:50]
    yield path.with_name(f"{stem}-kept{suffix}")
    for number in itertools.count(2):
        yield path.with_name(f"{stem}-kept-{number}{suffix}")


@contextmanager
def new_output(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch name, or an empty folder, which becomes `path` once it is whole and synced.

    This is how everything that a user names is written, and it replaces nothing. If the name has been taken, the
    work gets another, which NameTakenError gives.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Even a file is written in a folder, since safetensors makes scratch files of its own beside it.
    with scratch_folder_beside(path) as holder:
        scratch = holder / f"output{path.suffix}"
        if folder:
            scratch.mkdir()
        yield scratch
        _settle(scratch)
        names = itertools.chain([path], _other_names(path, folder=folder))
        placed = next(name for name in names if _rename_if_free(scratch, name))
        with suppress(OSError):  # the work is in place, even where a folder can't be synced
            sync(path.parent)
    if placed != path:
        problem = f"Something else has taken the name {path}, and Woodshed never overwrites"
        raise NameTakenError(f"{problem}; the finished work is at {placed}.", "out")


def _settle(scratch: Path) -> None:
    """Make a file, or a folder and all that it holds, ready for its name."""
    paths = [*scratch.rglob("*"), scratch] if scratch.is_dir() else [scratch]
    follow_umask(*paths)
    for path in paths:
        sync(path)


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
        _settle(scratch)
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
