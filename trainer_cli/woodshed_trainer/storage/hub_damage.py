"""Finding the damaged files in the hub's cache. A large file is read once, and again only if it has changed."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import write_text
from woodshed_schemas.models.model_file import ModelFile

from ..runtime.watch import Watch
from .hub_cache import Listing, RepoCache
from .hub_digests import as_digest, matches

_ALWAYS_READ = 2**20  # bytes


class _Receipt(NamedTuple):
    """That a file had this digest, when it had this size and these times."""

    digest: str | None = None
    stamp: str = ""


# What this process has read, by stamp, since a cache that is read-only takes no receipts.
_verdicts: dict[tuple[Path, str, str], bool] = {}


def is_damaged(cache: RepoCache, listing: Listing, name: str, watch: Watch) -> bool:
    """Whether the snapshot holds this file, and it is not what the hub has."""
    file = cache.snapshot(listing.commit) / name
    if not file.is_file():
        return False
    receipt = _read_receipt(cache.receipt(listing.commit, name))
    blob_name = file.readlink().name if file.is_symlink() else None
    digest = receipt.digest or listing.files[name].sha256 or as_digest(blob_name) or listing.files[name].git_sha1
    if not digest:
        return not _is_well_formed(file)
    if not blob_name and file.suffix == ".safetensors" and cache.blob(digest).exists():
        return not _is_well_formed(file)  # Someone put weights of their own in the link's place, and they stay.
    size = file.stat().st_size
    if size <= _ALWAYS_READ:
        return not matches(file, digest)
    stamp = _stamp(file)
    if stamp == receipt.stamp:
        return False

    def on_block(done: int) -> None:
        watch.phase("load", done, size, f"checking {cache.repo}/{name}")
        watch.check()

    key = (file, digest, stamp)
    if key not in _verdicts:
        _verdicts[key] = matches(file, digest, on_block)
        if _verdicts[key]:
            write_receipt(cache, listing.commit, name, digest)
    return not _verdicts[key]


def write_receipt(cache: RepoCache, commit: str, name: str, digest: str) -> None:
    """On a disk without links, and from a mirror that lists no digests, nothing else keeps the digest."""
    path = cache.receipt(commit, name)
    with suppress(OSError):  # Only the next start is slower.
        path.parent.mkdir(parents=True, exist_ok=True)
        receipt = _Receipt(digest, _stamp(cache.snapshot(commit) / name))
        write_text(path, json.dumps(receipt), durable=False)


def _read_receipt(path: Path) -> _Receipt:
    try:
        return _Receipt(*json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return _Receipt()


def _stamp(file: Path) -> str:
    stat = file.stat()
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _is_well_formed(file: Path) -> bool:
    """All that can be asked of a file without a digest."""
    try:
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            ModelFile.read(file)
    except (ValueError, SettingsError):
        return False
    return True
