"""Checking a file against the digest by which the hub knows it."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

_SHA256_LENGTH = 64


def as_digest(etag: str | None) -> str | None:
    """The hub's ETags are digests. Those of a plain web server are not, and vouch for nothing."""
    return etag if etag and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", etag) else None


def matches(path: Path, digest: str, on_block: Callable[[int], None] = lambda done: None) -> bool:
    """A file in large-file storage is known by its SHA-256, and any other by the SHA-1 of its git blob."""
    if len(digest) == _SHA256_LENGTH:
        running = hashlib.sha256()
    else:
        running = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(2**24):
            running.update(block)
            on_block(file.tell())
    return running.hexdigest() == digest
