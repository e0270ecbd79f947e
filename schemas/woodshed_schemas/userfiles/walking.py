"""Which files of a folder are seen, and which of them may be read."""

import os
import re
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


def is_hidden(name: str) -> bool:
    """A title may start with an ellipsis. What iCloud hides in a file's place is seen too, so that it can be named."""
    is_seen = name.startswith("...") or (name.endswith(".icloud") and not name.startswith("._"))
    return (name.startswith(".") and not is_seen) or name.casefold() in _SYSTEM_FOLDERS


def walk(folder: Path, forbidden: Callable[[Path], object] = lambda path: None) -> Iterator[Path]:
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
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for path in (Path(parent, name) for name in sorted(names) if not is_hidden(name)):
            if not os.path.islink(path) or is_readable(path):  # only a link leads elsewhere than its folder
                yield path
            else:
                forbidden(path)


def lies_hidden(name: str) -> bool:
    """Of a name that is relative to the data folder."""
    return not os.path.isabs(name) and any(map(is_hidden, name.split("/")))


def hidden_among(names: Iterable[str], folder: Path, seen: Iterable[Path]) -> list[Path]:
    """The files of these names that lie in `folder`, but that `walk` passes over and that are not among `seen`."""
    hidden = {folder / name for name in names if lies_hidden(name)}
    return sorted(path for path in hidden.difference(seen) if is_readable(path) and path.is_file())


def literal(name: str) -> str:
    """The part of a `skip` pattern that matches just this name."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", name)
