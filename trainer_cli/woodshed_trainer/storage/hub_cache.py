"""One repository's folder in huggingface_hub's cache, which other programs read and write too."""

import json
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout
from huggingface_hub import constants, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from huggingface_hub.file_download import are_symlinks_supported, repo_folder_name
from huggingface_hub.utils import WeakFileLock

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import rename, write_text

LISTINGS = "woodshed-listings"
SPARE = "spare-"  # before an ETag, it names a second part and its lock, for when the first's holder is frozen


class Listed(NamedTuple):
    size: int
    sha256: str | None = None  # the hub lists it for large files, and it names their blobs
    git_sha1: str | None = None  # the same, for the others


@dataclass(frozen=True)
class Listing:
    commit: str
    files: dict[str, Listed]
    complete: bool = True  # An incomplete one has only the files that are here.


class RepoCache:
    def __init__(self, repo: str) -> None:
        self.repo = repo
        try:
            self.folder = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="model"))
        except HFValidationError:
            raise SettingsError(f"{repo} is neither a folder nor a valid hub id; check the name.", "model") from None
        self._ref = self.folder / "refs" / "main"

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def snapshots(self) -> list[Path]:
        """The one that refs/main names, then the others from the newest.

        `scan_cache_dir` drops a whole repository once refs/main names a commit of which nothing was downloaded.
        """
        main = self._ref.read_text().strip() if self._ref.is_file() else None
        found = filter(Path.is_dir, self.folder.glob("snapshots/*"))
        return sorted(found, key=lambda snapshot: (snapshot.name != main, -snapshot.stat().st_mtime))

    def holds(self, commit: str, name: str) -> bool:
        return isinstance(try_to_load_from_cache(self.repo, name, revision=commit), str)

    def _listing_file(self, commit: str) -> Path:
        return self.folder / LISTINGS / f"{commit}.json"

    def remember(self, listing: Listing) -> None:
        """A commit's files never change, so from now on it takes no connection to tell what a snapshot lacks."""
        if not listing.complete:
            return
        self.snapshot(listing.commit).mkdir(parents=True, exist_ok=True)
        self._listing_file(listing.commit).parent.mkdir(exist_ok=True)
        write_text(self._listing_file(listing.commit), json.dumps(listing.files), durable=False)

    def remembered(self, commit: str) -> Listing | None:
        try:
            stored = json.loads(self._listing_file(commit).read_bytes())
            return Listing(commit, {name: Listed(*fields) for name, fields in stored.items()})
        except (OSError, ValueError, TypeError, AttributeError):
            return None

    def known(self) -> list[Listing]:
        """Each snapshot's listing. Of one that another program made, only the files that it holds are known."""
        return [self.remembered(snapshot.name) or _present(snapshot) for snapshot in self.snapshots()]

    def receipt(self, commit: str, name: str) -> Path:
        return self.folder / "woodshed-receipts" / commit / name

    def blob(self, etag: str) -> Path:
        return self.folder / "blobs" / etag

    def part(self, etag: str) -> Path:
        return self.folder / "blobs" / f"{etag}.incomplete"

    def parts(self, etag: str) -> list[Path]:
        """Ours, and those that huggingface_hub names at random and never resumes; the largest first."""
        return sorted(self.folder.glob(f"blobs/{etag}*.incomplete"), key=_size, reverse=True)

    def received(self, etag: str) -> int:
        return max(map(_size, [*self.parts(etag), self.blob(etag)]))

    def in_parts(self, etag: str) -> int:
        return max(map(_size, self.parts(etag)), default=0)

    def lock_file(self, etag: str) -> Path:
        return self.folder.parent / ".locks" / self.folder.name / f"{etag}.lock"

    def lock(self, etag: str, timeout: float) -> AbstractContextManager[object]:
        """The one that huggingface_hub holds while it downloads this blob."""
        path = self.lock_file(etag)
        path.parent.mkdir(parents=True, exist_ok=True)
        return WeakFileLock(path, timeout=timeout)

    def link(self, commit: str, name: str, etag: str) -> None:
        """Put a blob into a snapshot. refs/main is never moved: a run may be using the snapshot that it names."""
        pointer = self.snapshot(commit) / name
        pointer.parent.mkdir(parents=True, exist_ok=True)
        pointer.unlink(missing_ok=True)  # a damaged file, or a link whose blob was deleted
        if are_symlinks_supported(self.folder.parent):
            pointer.symlink_to(os.path.relpath(self.blob(etag), pointer.parent))
        else:
            rename(self.blob(etag), pointer)
        if not self._ref.exists():
            self._ref.parent.mkdir(exist_ok=True)
            write_text(self._ref, commit, durable=False)

    def remove_orphans(self, listing: Listing) -> None:
        """Parts that nobody is writing, of files that are whole by now or that the hub has replaced."""
        current = {file.sha256 for file in listing.files.values() if file.sha256}
        for part in list(self.folder.glob("blobs/*.incomplete")):
            slot = part.name.partition(".")[0]
            etag = slot.replace(SPARE, "")
            if self.blob(etag).exists() or (current and etag not in current):
                with suppress(Timeout, OSError), self.lock(slot, timeout=0.05):
                    part.unlink()


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _present(snapshot: Path) -> Listing:
    files = filter(Path.is_file, snapshot.rglob("*"))
    listed = {file.relative_to(snapshot).as_posix(): Listed(_size(file)) for file in files}
    return Listing(snapshot.name, listed, complete=False)
