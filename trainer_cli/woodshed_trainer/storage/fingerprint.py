"""Telling one model from another by its content."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.files import read_text, write_text

from ..runtime.watch import Watch
from .cache_folder import cache_folder


def fingerprint(files: Iterable[Path], watch: Watch, cache: Path | None = None) -> str:
    """A digest of these files' content, wherever they lie. A large file is read once, then remembered."""
    whole = hashlib.sha256()
    for path in files:
        stat = path.stat()
        seen = repr((os.path.realpath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        memo = cache_folder(cache) / "model-digests" / f"{hashlib.sha256(seen.encode()).hexdigest()[:32]}.txt"
        large = stat.st_size > 2**26
        if not (large and len(digest := read_text(memo)) == 64):
            running = hashlib.sha256()
            with path.open("rb") as file:
                while block := file.read(2**24):
                    running.update(block)
                    if large:
                        watch.phase("load", file.tell(), stat.st_size, f"checking {path.name}")
                        watch.check()
            digest = running.hexdigest()
            if large:
                with suppress(OSError):  # only the next start is slower
                    memo.parent.mkdir(parents=True, exist_ok=True)
                    write_text(memo, digest, durable=False)
        whole.update(digest.encode())
    return whole.hexdigest()[:32]
