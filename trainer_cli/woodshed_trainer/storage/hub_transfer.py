"""One file, from the hub into its cache. `hf_hub_download` would start it from nothing after every stop."""

import io
import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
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

from ..runtime.watch import Watch, now
from .hub_cache import SPARE, Listing, RepoCache
from .hub_damage import is_damaged, write_receipt
from .hub_digests import as_digest, matches
from .hub_requests import CutShort, Token, bounded

_TRIES = 3  # of a file that arrives damaged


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

    def __init__(self, cache: RepoCache, listing: Listing, name: str) -> None:
        self.cache = cache
        self.listing = listing
        self.name = name
        self.listed = listing.files[name]
        self.url = hf_hub_url(cache.repo, name, revision=listing.commit)
        self.etag = self.listed.sha256
        self._size = self.listed.size
        self.abandoned = threading.Event()
        self.damaged = cache.holds(listing.commit, name)  # since a sound file that is here gets no transfer
        self.queued = False  # behind another program that is downloading the same file
        self._working = False
        self._detours = 0
        self._seen: int | None = None
        self._seen_at = 0.0

    @property
    def slot(self) -> str:
        """It names the part that this writes, and the lock on that part."""
        return f"{SPARE * self._detours}{self.etag}"

    def go_around(self) -> None:
        """Wait no longer for the lock's holder, and leave its part to it."""
        self._detours += 1
        self.queued = False
        self._seen = None

    def received(self) -> int:
        """As the disk has it, so that no byte counts twice, whoever writes it."""
        if not self.etag:
            return 0
        first = self.cache.in_parts(self.etag) if self.damaged else self.cache.received(self.etag)
        return min(self.listed.size, max(first, self.cache.in_parts(self.slot)))

    def idle_seconds(self) -> float:
        """Since this last saw a byte arrive, by whoever's doing. Work on the disk is not idle."""
        written = self.cache.in_parts(self.slot)
        if written != self._seen or self._working:
            self._seen = written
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
        while not self.abandoned.is_set():
            slot = self.slot
            with suppress(Timeout), self.cache.lock(slot, timeout=1):
                self.queued = False
                if slot != self.slot:  # It came free just as this went around it.
                    continue
                self._place(slot, token)
                return
            self.queued = slot == self.slot

    @property
    def _digest(self) -> str | None:
        return self.listed.sha256 or as_digest(self.etag) or self.listed.git_sha1

    def _place(self, slot: str, token: Token) -> None:
        assert self.etag
        commit = self.listing.commit
        if self._is_placed():
            return
        blob = self.cache.blob(self.etag)
        # Where the ETag is no digest, the blob's size alone would clear the very file that was found damaged.
        suspect = self.damaged and not self._digest
        if suspect or not (blob.exists() and self._intact(blob)):
            part = self._fetch_part(slot, token)
            if self._is_placed():  # Another program went around this one while it was paused.
                part.unlink()
                return
            rename(part, blob)
        self.damaged = False
        self.cache.link(commit, self.name, self.etag)
        if self._digest:
            write_receipt(self.cache, commit, self.name, self._digest)

    def _is_placed(self) -> bool:
        if not self.cache.holds(self.listing.commit, self.name):
            return False
        with self._at_work():
            return not is_damaged(self.cache, self.listing, self.name, Watch())

    def _fetch_part(self, slot: str, token: Token) -> Path:
        part = self.cache.part(slot)
        part.parent.mkdir(parents=True, exist_ok=True)
        parts = self.cache.parts(slot)
        if parts:  # whoever began them has gone, since the lock was free
            for smaller in parts[1:]:
                smaller.unlink()
            rename(parts[0], part)
        elif parts := self.cache.parts(slot.removeprefix(SPARE)):
            with self._at_work(), suppress(FileNotFoundError):
                shutil.copyfile(parts[0], part)
        for _ in range(_TRIES):
            self._complete(part, token)
            if self._intact(part):
                return part
            part.unlink()
        raise WoodshedError(
            f"{self.cache.repo}/{self.name} arrived damaged {_TRIES} times; check any proxy or mirror, and try again."
        )

    def _complete(self, part: Path, token: Token) -> None:
        """`http_get` asks for the rest with Range, again after each stall, and starts over if Range is ignored."""
        # It takes these as constants only. Its usual 10 MiB chunks would be lost whole at a stall.
        constants.HF_HUB_DOWNLOAD_TIMEOUT = int(bounded(constants.HF_HUB_DOWNLOAD_TIMEOUT))
        constants.DOWNLOAD_CHUNK_SIZE = cast(int, None)
        with _Part(part, self.abandoned) as file:
            if file.tell() > self._size:
                return
            try:
                http_get(
                    self.url,
                    file,
                    resume_size=file.tell(),
                    headers=build_hf_headers(token=token, headers={"Accept-Encoding": "identity"}),
                    expected_size=self._size,
                    tqdm_class=cast(Any, partial(tqdm, disable=True)),
                )
            except OSError as error:
                # A bare OSError with no number is its word for a body of another length than was promised.
                if type(error) is not OSError or error.errno:
                    raise
                if file.tell() < self._size:
                    raise CutShort(f"{self.name} was cut short") from error
            with self._at_work():
                os.fsync(file.fileno())

    def _intact(self, file: Path) -> bool:
        if file.stat().st_size != self._size:
            return False
        with self._at_work():
            return self._digest is None or matches(file, self._digest)

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        """Work on the disk, which may take minutes with nothing arriving."""
        self._working = True
        try:
            yield
        finally:
            self._working = False
