"""What earlier scans learned, kept in the cache folder so that nothing is decoded twice."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from woodshed_schemas.files import write_text

from ...storage.cache_folder import FACTS_SUFFIX, cache_folder

M = TypeVar("M", bound=BaseModel)

_METHOD = 1  # raise it when the same file would give other facts


class _Stamp(BaseModel):
    stat: tuple[int, ...]
    digest: str
    trusted: bool


class FactCache:
    def __init__(self, cache: Path | None, check: Callable[[], None]) -> None:
        self._folder = cache_folder(cache) / "scans"
        self._check = check

    def get_or_make(self, kind: type[M], key: object, make: Callable[[], M]) -> M:
        known = self.read(kind, key)
        if known is None:
            self.write(key, known := make())
        return known

    def digest(self, path: Path, precheck: Callable[[], None] = lambda: None) -> str:
        """The file's SHA-256, read again unless its times prove it unchanged. `precheck` may refuse it first."""
        key = os.fsencode(os.path.realpath(path))
        status = path.stat()
        stat = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        known = self.read(_Stamp, key)
        if known and known.stat == stat and known.trusted:
            return known.digest
        if not known or known.stat != stat:
            precheck()
        # No program can set the change time back, but Windows has none; and an edit within the same tick
        # of the file system's clock, which is two seconds on some, would leave it as it is.
        tick = 0.05 if status.st_ctime_ns % 10**7 else 2.0
        trusted = os.name != "nt" and time.time() - status.st_ctime > tick
        running = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(2**22):
                running.update(block)
                self._check()
        if not known or known.stat != stat:
            self.write(key, _Stamp(stat=stat, digest=running.hexdigest(), trusted=trusted))
        return running.hexdigest()

    def _path(self, kind: type[BaseModel], key: object) -> Path:
        name = hashlib.sha256(ascii((_METHOD, kind.__name__, key)).encode()).hexdigest()[:32]
        return self._folder / f"{name}{FACTS_SUFFIX}"

    def read(self, kind: type[M], key: object) -> M | None:
        try:
            return kind.model_validate_json(self._path(kind, key).read_bytes())
        except (OSError, ValueError):
            return None

    def write(self, key: object, value: BaseModel) -> None:
        with suppress(OSError):  # `inspect` should work on a full disk too; only the next scan is slower
            self._folder.mkdir(parents=True, exist_ok=True)
            write_text(self._path(type(value), key), value.model_dump_json(), durable=False)
