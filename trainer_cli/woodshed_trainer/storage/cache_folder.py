"""Where the cache lies, and `woodshed cache`, which lists or clears it."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.protocol.requests import CacheKind, CacheListing, CacheRequest
from woodshed_schemas.scratch import SCRATCH
from woodshed_schemas.settings import validated

from ..runtime.watch import Watch

KERNELS = "kernels"  # where numba keeps what it has compiled, two folders down
FACTS_SUFFIX = ".woodshed.json"
_ENTRY = re.compile(rf"[0-9a-f]{{32}}(\.safetensors|\.txt|{re.escape(FACTS_SUFFIX)})")
_LEFTOVER = re.compile(rf"[0-9a-f]{{32}}\.(lock|busy)|{re.escape(SCRATCH)}[0-9a-f]{{12}}\.(safetensors|json|txt)")


def cache_folder(chosen: Path | None) -> Path:
    return chosen or Path(os.environ.get("WOODSHED_CACHE") or platformdirs.user_cache_dir("woodshed"))


def require_folder(folder: Path) -> None:
    """Refuse a cache that is a file, or would lie inside one."""
    nearest = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), None)
    if nearest and not os.path.isdir(nearest):
        what = "a file" if os.path.exists(nearest) else "a link that leads nowhere"
        where = f"is {what}" if nearest == folder else f"lies in {nearest}, which is {what}"
        raise SettingsError(f"The cache {folder} {where}; name a folder.", "cache")


def command(values: dict[str, Any], watch: Watch) -> CacheListing:
    request = validated(CacheRequest, {name: value for name, value in values.items() if value is not None})
    folder = cache_folder(request.cache)
    require_folder(folder)
    kinds = []
    try:
        if folder.is_dir():
            for inner in sorted(folder.iterdir()):
                watch.check()
                if inner.is_dir() and os.access(inner, os.R_OK) and (kind := _visit(inner, request.clear)):
                    kinds.append(kind)
    except OSError as error:
        raise WoodshedError(f"{error.filename}: {error.strerror}; check the cache's permissions.") from None
    entries = sum(kind.entries for kind in kinds)
    size = sum(kind.bytes for kind in kinds)
    return CacheListing(folder=str(folder), kinds=kinds, entries=entries, bytes=size, cleared=request.clear)


def _visit(folder: Path, clear: bool) -> CacheKind | None:
    kind = CacheKind(kind=folder.name, entries=0, bytes=0)
    ours = False
    compiled = list(folder.glob(f"{32 * '[0-9a-f]'}/*/*.nb[ic]")) if folder.name == KERNELS else []
    for path in (*folder.iterdir(), *compiled):
        with suppress(FileNotFoundError):  # a running job renames its scratch files
            if path in compiled or _is_ours(path):
                ours = True
                kind.entries += bool(_ENTRY.fullmatch(path.name))
                kind.bytes += path.stat().st_size
                if clear:
                    path.unlink()
    if clear and ours:
        emptied = {parent for path in compiled for parent in path.parents[:2]}
        for each in sorted({folder, *emptied}, reverse=True):
            with suppress(OSError):  # it holds something else too
                each.rmdir()
    return kind if kind.bytes else None


def _is_ours(path: Path) -> bool:
    """Other programs name files by a hash too, so tensors must also carry the cache's checksum."""
    if not (_ENTRY.fullmatch(path.name) or _LEFTOVER.fullmatch(path.name)) or path.is_symlink() or not path.is_file():
        return False
    if path.suffix in (".lock", ".busy"):
        return not path.stat().st_size
    if path.suffix == ".json" or path.name.startswith(SCRATCH):
        return True
    with path.open("rb") as file:
        head = file.read(80)
    if path.suffix == ".txt":
        return path.parent.name == "model-digests" and len(head) == 64
    return b'"__metadata__":{"crc32":' in head
