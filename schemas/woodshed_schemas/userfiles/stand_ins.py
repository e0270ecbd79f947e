"""Files that only stand in for a song or a picture. Each cause completes "The file was skipped: ..."."""

import os
import re
from pathlib import Path

_SHORTCUT = "it is only a shortcut or an alias; put the file itself in its place"
_BY_NAME = (
    (r"\.(.+)\.icloud", "it is in iCloud and not on this computer; choose Download Now in the Finder"),
    (r"(.+)\.nextcloud", "it is in Nextcloud and not on this computer; make it available locally"),
    (r"(.+)\.dvc", "it is only a DVC pointer; fetch the file with `dvc pull`"),
    (r"(.+)\.(?:part|crdownload)", "its download has not finished; download it again"),
    (r"(.+?)(?: - Shortcut)?\.lnk", _SHORTCUT),
)
_BY_CONTENT = (
    (b"version https://git-lfs.", "it is only a Git LFS pointer; fetch the file with `git lfs pull`"),
    (b"/annex/objects/", "it is only a git-annex pointer; fetch the file with `git annex get`"),
    (b"book\0\0\0\0mark", _SHORTCUT),
)


def stood_in_for(path: Path) -> tuple[Path, str] | None:
    """The absent file whose place `path` keeps, going by its name, and the cause."""
    for pattern, cause in _BY_NAME:
        match = re.fullmatch(pattern, path.name, re.IGNORECASE)
        if match and match[1].strip("."):
            absent = path.with_name(match[1])
            return None if os.path.exists(absent) else (absent, cause)
    return None


def why_absent(path: Path) -> str | None:
    """For a file that is named somewhere but is not there."""
    found = os.path.lexists(stand_in := path.parent / f".{path.name}.icloud") and stood_in_for(stand_in)
    return found[1] if found else None


def pointer_cause(head: bytes) -> str | None:
    """From the first bytes of a file that has the real one's name."""
    return next((cause for start, cause in _BY_CONTENT if head.startswith(start)), None)
