"""Which files of a folder are seen, and which of them may be read."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

_READABLE = "WOODSHED_READABLE"
# A drive's bin, and the previews and snapshots that a NAS keeps.
_SYSTEM_FOLDERS = {
    "__macosx", "$recycle.bin", "system volume information", "lost+found",
    "#recycle", "#snapshot", "@eadir", "@recycle", "@recently-snapshot", "@__thumb",
}  # fmt: skip


def confinement(readable: Iterable[Path]) -> dict[str, str]:
    """The environment that confines a trainer's reading to these folders, whose names may hold the separator."""
    escaped = (str(folder).replace("%", "%25").replace(os.pathsep, quote(os.pathsep)) for folder in readable)
    return {_READABLE: os.pathsep.join(escaped)}


def is_readable(path: str | Path) -> bool:
    """False if the host confines reading to some folders, and `path` or a link in it leads outside them."""
    allowed = os.environ.get(_READABLE)
    if allowed is None:
        return True
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(unquote(root)) for root in allowed.split(os.pathsep) if root)


def is_hidden(name: str, scan_version: int = 2) -> bool:
    """A title may start with an ellipsis. What iCloud hides in a file's place is seen too, so that it can be named."""
    if scan_version == 1:
        return name.startswith(".") or name == "__MACOSX"
    is_seen = name.startswith("...") or (name.endswith(".icloud") and not name.startswith("._"))
    return (name.startswith(".") and not is_seen) or name.casefold() in _SYSTEM_FOLDERS


def walk(
    folder: Path, forbidden: Callable[[Path], object] = lambda path: None, scan_version: int = 2
) -> Iterator[Path]:
    """Every visible file below `folder`, in one order on every system. Links are followed once.

    What `is_readable` forbids is left out, and given to `forbidden` so that a scan can name it.
    """
    seen: set[str] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if not is_readable(parent):
            forbidden(Path(parent))
            folders.clear()
            continue
        real = os.path.realpath(parent)
        # A run kept among the data holds previews, which are not the user's work.
        if real in seen or {"settings.json", "events.jsonl"} <= set(names):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name, scan_version))
        for path in (Path(parent, name) for name in sorted(names) if not is_hidden(name, scan_version)):
            if not os.path.islink(path) or is_readable(path):  # only a link leads elsewhere than its folder
                yield path
            else:
                forbidden(path)
