"""An m3u playlist, as the files that it names."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from woodshed_schemas.userfiles.labels.tables import lines_of
from woodshed_schemas.userfiles.labels.text import Unreadable, read_text
from woodshed_schemas.userfiles.walking import is_readable

from ..labels.matching import located
from ..songs.findings import Findings

MAX_BYTES = 16 * 2**20
MAX_LINES = 40_000  # other than blanks and #EXT rows, since each of them is looked for on the disk
MAX_DEPTH = 32  # folders in a path
_LONGEST = 4096  # characters in a path, on any system


def read_playlist(path: Path, findings: Findings) -> list[tuple[str, str]]:
    """Each entry's line, and its path. One that is repeated counts once. Raises Unreadable."""
    lines: dict[str, int] = {}
    written = enumerate(lines_of(read_text(path, MAX_BYTES, findings.about(path))), 1)
    counted = ((number, line.strip()) for number, line in written if line.strip() and not line.startswith("#EXT"))
    for count, (number, line) in enumerate(counted, 1):
        if count > MAX_LINES:
            raise Unreadable(f"it is over the limit of {MAX_LINES:,} entries and comments; shorten or split it")
        if len(line) <= _LONGEST and line.count("/") + line.count("\\") <= MAX_DEPTH:
            lines.setdefault(re.sub(r'^"(.*)"$', r"\1", line), number)
        elif not line.startswith("#"):
            limit = f"{_LONGEST:,} characters or {MAX_DEPTH} folders"
            raise Unreadable(f"line {number} is over the limit of {limit}; correct or remove it")
    entries = []
    for entry, number in lines.items():
        findings.check()
        if not entry or (entry.startswith("#") and not _exists(entry, path.parent)):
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
