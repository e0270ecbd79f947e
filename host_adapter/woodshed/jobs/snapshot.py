"""What a run that must wait keeps of its folder, so that at its turn it is still the run that was started.

Label files are copied. Recordings and pictures are too large, so new ones are left out and a change is refused.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import new_folder, remove_folder, write_text
from woodshed_schemas.messages import listed
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.settings.common import MAX_SKIPS
from woodshed_schemas.userfiles.formats import AS_QUEUED, LABEL_SUFFIXES, read_suffixes
from woodshed_schemas.userfiles.labels.tables import MAX_TABLE
from woodshed_schemas.userfiles.walking import literal, walk

from .edits import LabelEdits
from .edits.mirror import SONG_SUFFIXES

_STAMPS = ".stamps.json"  # hidden, or it would be read as labels

Stamps = dict[str, list[int]]  # each file's size and time, by its name; neither for a song that is left out


class FilesChanged(SettingsError):
    def __init__(self, data: Path, names: Sequence[str]) -> None:
        super().__init__(
            f"{data} changed while the run waited ({listed(names)}), so it would not be the run that was started. "
            "Resume it to train on the files as they are now."
        )


def _stamps(settings: Settings) -> Stamps:
    """Of what is read and not copied: the media, what describes an array, or the playlist that was given."""
    data = settings.data
    suffixes = SONG_SUFFIXES if settings.medium == "songs" else read_suffixes(settings.medium)
    files = [path for path in walk(data) if path.suffix.lower() in suffixes]
    files += [path.with_suffix(".json") for path in files if path.suffix.lower() == ".npy"]
    named = {data.name: data} if data.is_file() else {path.relative_to(data).as_posix(): path for path in files}
    stamps = {}
    for name, path in named.items():
        with suppress(OSError):
            found = path.stat()
            stamps[name] = [found.st_size, found.st_mtime_ns]
    return stamps


def _can_copy(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK) and file.stat().st_size <= MAX_TABLE


class Snapshots:
    """Each is a LABELS folder, within which `AS_QUEUED` stands for the label files beside the songs."""

    def __init__(self, edits: LabelEdits, may_read: Callable[[Path], bool]) -> None:
        self._edits = edits
        self._may_read = may_read

    def take(self, settings: Settings) -> str:
        """Returns its name."""
        labels = getattr(settings, "labels", None)
        takes_edits = labels is None or self._edits.gave(labels)
        folder = self._edits.place_for_copy(f"waiting-{secrets.token_hex(6)}", of_edits=takes_edits)
        stamps = _stamps(settings)
        if settings.data.is_dir() and takes_edits:
            edits = self._edits.since(settings.data, 0)
            left_out = [name for name, song in edits.items() if "use" in song and song["use"].text == "no"]
            stamps |= {name: [] for name in left_out}
        with new_folder(folder) as scratch:
            write_text(scratch / _STAMPS, json.dumps(stamps))
            for name, file in self._label_files(settings).items():
                _copy(file, scratch / name)
        return folder.name

    def as_taken(self, name: str, settings: Settings) -> dict[str, Any]:
        """The settings that keep later changes from the run."""
        folder = self._edits.copies / os.path.basename(name)
        before: Stamps = json.loads((folder / _STAMPS).read_bytes())
        now = _stamps(settings)
        changed = [name for name, stamp in before.items() if stamp and now.get(name) != stamp]
        if changed:
            raise FilesChanged(settings.data, changed)
        added = sorted(now.keys() - before.keys())
        if not isinstance(settings, SongSettings):
            if len(settings.skip) + len(added) > MAX_SKIPS:
                raise FilesChanged(settings.data, added)
            return {"skip": [*settings.skip, *(f"/{literal(name)}" for name in added)]} if added else {}
        copies = self._files_in(folder) | self._files_in(folder / AS_QUEUED, within=AS_QUEUED)
        if not added and _digests(copies) == _digests(self._label_files(settings)):
            return {}
        if settings.data.is_dir():
            (folder / AS_QUEUED).mkdir(exist_ok=True)
        songs = [name for name in added if name.lower().endswith(SONG_SUFFIXES)]
        self._edits.copy_with_uses(None, folder, dict.fromkeys(songs, "no"))
        return {"labels": folder}

    def discard(self, name: str) -> None:
        remove_folder(self._edits.copies / os.path.basename(name))

    def _label_files(self, settings: Settings) -> dict[str, Path]:
        """Those that the run would read now, by the names of their copies."""
        if not isinstance(settings, SongSettings):
            return {}
        labels = settings.labels
        beside = labels / AS_QUEUED if labels and (labels / AS_QUEUED).is_dir() else settings.data
        return (self._files_in(labels) if labels else {}) | self._files_in(beside, within=AS_QUEUED)

    def _files_in(self, folder: Path, within: str = "") -> dict[str, Path]:
        files = (path for path in walk(folder) if path.suffix.lower() in LABEL_SUFFIXES and self._may_read(path))
        return {os.path.join(within, path.relative_to(folder)): path for path in files}


def _digests(files: dict[str, Path]) -> dict[str, bytes]:
    return {name: hashlib.sha256(file.read_bytes()).digest() for name, file in files.items() if _can_copy(file)}


def _copy(file: Path, copy: Path) -> None:
    """A file that can't be read is linked to, so that the scan still says what is wrong with it."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    if _can_copy(file):
        shutil.copyfile(file, copy)
    else:
        with suppress(OSError):  # Windows may forbid links
            copy.symlink_to(os.path.realpath(file))
