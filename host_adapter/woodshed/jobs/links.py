"""Finding the links in a folder, quickly, so that where they lead can be checked."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.models.weight_files import shards_of
from woodshed_schemas.userfiles.walking import is_hidden

MAX_FILES = 200_000
_INDEXES = (".safetensors.index.json", ".bin.index.json")
# Weights & Biases links each session to its own logs in the user's cache, and never opens a past session again.
_PAST_SESSION = re.compile(r"[/\\]wandb[/\\](offline-)?run-[^/\\]*$")


class TooManyFiles(Exception):
    pass


def way_out(top: Path, inside: Callable[[Path], bool], *, hidden: bool = False) -> Path | None:
    """A link below `top` that leads to where `inside` says no. With `hidden`, hidden names are looked at too.

    Raises TooManyFiles, or SettingsError for a shard index that names a file outside its folder.
    """
    folders = [str(top)]  # grows as it is walked
    followed = {os.path.realpath(top)}
    suspects: list[str] = []  # resolved last, since that is slow and there may prove to be too many
    files = 0
    for folder in folders:
        for entry in _entries(folder):
            if entry.name.startswith(".") and is_hidden(entry.name) and not hidden:
                continue
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # a link may loop
            if not is_folder:
                files += 1
                if entry.is_symlink() or entry.name.endswith(_INDEXES):
                    suspects.append(entry.path)
            elif entry.is_symlink() or os.name == "nt":  # where a junction passes for a plain folder
                if not inside(Path(entry.path)):
                    return Path(entry.path)
                real = os.path.realpath(entry)
                if real not in followed:
                    followed.add(real)
                    folders.append(real)
            else:
                folders.append(entry.path)
            if max(files, len(folders)) > MAX_FILES:
                raise TooManyFiles
    for path in map(Path, suspects):
        if not inside(path):
            return path
        shards = shards_of(path) if path.name.endswith(_INDEXES) and path.is_file() else []
        outside = [shard for shard in shards if not inside(shard)]
        if outside:
            return outside[0]
    return None


def _entries(folder: str) -> "Iterator[os.DirEntry[str]]":
    if not _PAST_SESSION.search(folder):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
            yield from entries
