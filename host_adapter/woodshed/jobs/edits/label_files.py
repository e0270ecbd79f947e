"""The label files that lie beside the songs, which are copied for a run that must wait."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.userfiles.formats import AS_QUEUED, LABEL_SUFFIXES
from woodshed_schemas.userfiles.labels.tables import MAX_TABLE
from woodshed_schemas.userfiles.walking import walk


def source_of(data: Path, labels: Path | None) -> Path:
    """The folder that a run with these `labels` reads them from."""
    return labels / AS_QUEUED if labels and (labels / AS_QUEUED).is_dir() else data


def _files(folder: Path, may_read: Callable[[Path], bool]) -> list[Path]:
    return [path for path in walk(folder) if path.suffix.lower() in LABEL_SUFFIXES and may_read(path)]


def _can_copy(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK) and file.stat().st_size <= MAX_TABLE


def digests(folder: Path, may_read: Callable[[Path], bool]) -> dict[str, str]:
    return {
        file.relative_to(folder).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in filter(_can_copy, _files(folder, may_read))
    }


def copy(folder: Path, out: Path, may_read: Callable[[Path], bool]) -> None:
    """A file that can't be read is linked to, so that the scan still says what is wrong with it."""
    out.mkdir(exist_ok=True)
    for file in _files(folder, may_read):
        place = out / file.relative_to(folder)
        place.parent.mkdir(parents=True, exist_ok=True)
        if _can_copy(file):
            shutil.copyfile(file, place)
        else:
            with suppress(OSError):  # Windows may forbid links
                place.symlink_to(os.path.realpath(file))
