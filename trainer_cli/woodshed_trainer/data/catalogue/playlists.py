"""An m3u playlist, as the files that it names."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from woodshed_schemas.userfiles.labels.text import read_text
from woodshed_schemas.userfiles.walking import is_readable

from ..labels.matching import located
from ..songs.findings import Findings

MAX_BYTES = 16 * 2**20


def read_playlist(path: Path, findings: Findings) -> list[tuple[str, str]]:
    """Each entry's line, and its path. Raises Unreadable."""
    entries = []
    for number, line in enumerate(read_text(path, MAX_BYTES, findings.about(path)).split("\n"), 1):
        entry = re.sub(r'^"(.*)"$', r"\1", line.strip())
        if not entry or entry.startswith("#EXT") or (entry.startswith("#") and not _exists(entry, path.parent)):
            continue
        if re.match(r"(?!file:)[a-z][a-z0-9+.-]+://", entry, re.IGNORECASE):
            findings.skip(path.parent / entry, "it is an address, and only files are read; download it", name=entry)
        else:
            entries.append((f"line {number}", _as_path(entry, path.parent)))
    return entries


def _exists(entry: str, folder: Path) -> bool:
    file = located(entry, folder)
    return is_readable(file) and os.path.exists(file)


def _as_path(entry: str, folder: Path) -> str:
    """Some players write a file's URL, and VLC escapes even a relative path as one."""
    url = re.match(r"file:(?://(?:localhost)?(?=/|[a-z]:))?(?:/(?=[a-z]:))?(.+)", entry, re.IGNORECASE)
    if url:
        entry = url[1]
    return entry if _exists(entry, folder) else unquote(entry).replace("\0", "%00")
