"""How much disk some files take."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def files_in(place: Path) -> Iterator[Path]:
    """A file itself, or every file below a folder. Links to folders within it are not followed."""
    if not place.is_dir():
        yield place
    for parent, _, names in os.walk(place):
        yield from (Path(parent, name) for name in sorted(names))


def bytes_in(*places: Path) -> int:
    """A file with several names counts once, and a symbolic link not at all."""
    sizes: dict[object, int] = {}
    for place in places:
        for path in files_in(place):
            with suppress(OSError):  # a running job renames its files
                found = path.lstat()
                if stat.S_ISREG(found.st_mode):
                    sizes[(found.st_dev, found.st_ino) if found.st_ino else path] = found.st_size
    return sum(sizes.values())
