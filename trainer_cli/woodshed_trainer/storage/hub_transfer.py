"""One file, from the hub into its cache. `hf_hub_download` would start it from nothing after every stop."""

import hashlib
import io
import os
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from filelock import Timeout
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import FileMetadataError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers
from tqdm import tqdm

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import rename

from ..runtime.watch import now
from .hub_cache import Listed, RepoCache
from .hub_requests import Token, bounded


class _Part(io.BufferedWriter):
    """Holds nothing back, so that a kill loses nothing that has arrived."""

    def __init__(self, path: Path, abandoned: threading.Event) -> None:
        super().__init__(io.FileIO(path, "a"))
        self._abandoned = abandoned

    def write(self, data: Any) -> int:
        if self._abandoned.is_set():
            raise CancelledError
        written = super().write(data)
        self.flush()
        return written


class Transfer:
    """`identify`, then `fetch`. Both block, so they run on a thread, which `abandoned` ends."""

    def __init__(self, cache: RepoCache, commit: str, name: str, listed: Listed) -> None:
        self.cache = cache
        self.commit = commit
        self.name = name
        self.listed = listed
        self.url = hf_hub_url(cache.repo, name, revision=commit)
        self.etag = listed.sha256
        self._size = listed.size
        self.abandoned = threading.Event()
        self.queued = False  # behind another program that is downloading the same file
        self._seen: int | None = None
        self._seen_at = 0.0

    def received(self) -> int:
        """As the disk has it, so that no byte counts twice, whoever writes it."""
        return min(self.listed.size, self.cache.received(self.etag)) if self.etag else 0

    def idle_seconds(self) -> float:
        """Since this last saw a byte arrive. Waiting for another program and checking the file are not idle."""
        received = self.received()
        if received != self._seen or received == self.listed.size or self.queued:
            self._seen = received
            self._seen_at = now()
        return now() - self._seen_at

    def identify(self, token: Token) -> None:
        metadata = get_hf_file_metadata(self.url, token=token, timeout=bounded(constants.HF_HUB_ETAG_TIMEOUT))
        etag = metadata.etag
        if not (etag and etag.replace("-", "").isalnum()):  # it becomes a file's name
            raise FileMetadataError(f"{self.name} came with no usable ETag, as from a proxy's login page")
        self.etag = etag
        self._size = metadata.size or self.listed.size
        if not self.listed.size:
            self.listed = self.listed._replace(size=self._size)

    def fetch(self, token: Token) -> None:
        assert self.etag
        while not self.abandoned.is_set():
            with suppress(Timeout), self.cache.lock(self.etag, timeout=1):
                self.queued = False
                if not self.cache.holds(self.commit, self.name):
                    if not self.cache.blob(self.etag).exists():
                        self._fetch_blob(self.etag, token)
                    self.cache.link(self.commit, self.name, self.etag)
                return
            self.queued = True

    def _fetch_blob(self, etag: str, token: Token) -> None:
        part = self.cache.part(etag)
        part.parent.mkdir(parents=True, exist_ok=True)
        if parts := self.cache.parts(etag):  # whoever began them has gone, since the lock was free
            for smaller in parts[1:]:
                smaller.unlink()
            rename(parts[0], part)
        for _ in range(2):
            resumed = part.exists()
            self._complete(part, token)
            # Where a mirror lists no digest, the ETag can still vouch for a file that was joined from parts.
            if self._intact(part, self.listed.sha256 or (etag if resumed and len(etag) == 64 else None)):
                rename(part, self.cache.blob(etag))
                return
            part.unlink()
        raise WoodshedError(
            f"{self.cache.repo}/{self.name} arrived damaged twice; check any proxy or mirror, and try again."
        )

    def _complete(self, part: Path, token: Token) -> None:
        """`http_get` asks for the rest with Range, again after each stall, and starts over if Range is ignored."""
        # It takes these as constants only. Its usual 10 MiB chunks would be lost whole at a stall.
        constants.HF_HUB_DOWNLOAD_TIMEOUT = int(bounded(constants.HF_HUB_DOWNLOAD_TIMEOUT))
        constants.DOWNLOAD_CHUNK_SIZE = cast(int, None)
        with _Part(part, self.abandoned) as file:
            if file.tell() > self._size:
                return
            http_get(
                self.url,
                file,
                resume_size=file.tell(),
                headers=build_hf_headers(token=token, headers={"Accept-Encoding": "identity"}),
                expected_size=self._size,
                tqdm_class=cast(Any, partial(tqdm, disable=True)),
            )
            os.fsync(file.fileno())

    def _intact(self, part: Path, sha256: str | None) -> bool:
        if part.stat().st_size != self._size:
            return False
        with part.open("rb") as file:
            return sha256 is None or hashlib.file_digest(file, "sha256").hexdigest() == sha256
