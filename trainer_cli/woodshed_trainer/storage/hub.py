"""Getting a base model's files, and telling one model from another."""

import errno
import fnmatch
import hashlib
import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from tqdm import tqdm

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import write_text

from ..runtime.watch import Watch
from .cache_folder import cache_folder

_UNWRITABLE = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)]


def _refusal(repo: str, error: Exception) -> WoodshedError:
    # By its words, because the hub's own transfer library passes on nothing else of the system's error.
    unwritable = next((words for words in _UNWRITABLE if words in str(error)), None)
    if unwritable or isinstance(error, PermissionError):
        return WoodshedError(
            f"{repo} could not be written to {constants.HF_HUB_CACHE} ({unwritable or 'Permission denied'}); "
            "make room there, or set HF_HOME to another folder, and try again."
        )
    if isinstance(error, GatedRepoError):
        return SettingsError(
            f"{repo} is gated; accept its licence at https://huggingface.co/{repo} and run `hf auth login`.",
            "model",
        )
    if isinstance(error, RepositoryNotFoundError):
        return SettingsError(f"There is no model {repo} on the hub, or it is private; check the name.", "model")
    cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return SettingsError(
        f"{repo} can't be downloaded ({cause}); check the connection, or give a folder that holds it.",
        "model",
    )


def local_copy(repo: str) -> Path | None:
    """The newest snapshot that the hub's own cache has of `repo`, whole or not."""
    stored = Path(constants.HF_HUB_CACHE, "models--" + repo.replace("/", "--"))
    try:
        return stored / "snapshots" / (stored / "refs" / "main").read_text().strip()
    except OSError:
        return None


def repo_files(repo: str) -> dict[str, int]:
    """A repository's files and their sizes; with no connection, those already downloaded."""
    try:
        return {file.rfilename: file.size or 0 for file in hub.model_info(repo, files_metadata=True).siblings or ()}
    except Exception as error:
        if local := local_copy(repo):
            return {p.relative_to(local).as_posix(): p.stat().st_size for p in local.rglob("*") if p.is_file()}
        raise _refusal(repo, error) from error


def still_to_download(repo: str, patterns: Sequence[str]) -> dict[str, int]:
    local = local_copy(repo)
    return {
        name: size
        for name, size in repo_files(repo).items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns) and not (local and (local / name).exists())
    }


def download(repo: str, patterns: Sequence[str], watch: Watch) -> Path:
    """The folder holding the repository's files that match. A model that is here is never updated."""
    missing, local = still_to_download(repo, patterns), local_copy(repo)
    revision = local.name if local else None
    received = 0

    class Counter(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(disable=True)

        def update(self, n: float | None = 1) -> None:
            nonlocal received
            received += int(n or 0)

    def fetch(name: str, result: "Future[str]") -> None:
        try:
            result.set_result(hub.hf_hub_download(repo, name, revision=revision, tqdm_class=Counter))
        except Exception as error:
            result.set_exception(error)

    total, done = sum(missing.values()), 0
    for name, size in missing.items():
        result: Future[str] = Future()
        received = 0
        # On a thread that may be abandoned, so that a stalled connection can't hold up a stop.
        worker = threading.Thread(target=fetch, args=(name, result), daemon=True)
        worker.start()
        while worker.is_alive():
            watch.phase("download", done + min(received, size), total, f"{repo}/{name}")
            watch.check()
            worker.join(0.2)
        if isinstance(error := result.exception(), Exception):
            raise _refusal(repo, error) from error
        done += size
        watch.phase("download", done, total, f"{repo}/{name}")
    if not (local := local_copy(repo)):
        raise SettingsError(f"{repo} holds none of the files that this model needs; check the name.", "model")
    return local


def fingerprint(files: Iterable[Path], watch: Watch, cache: Path | None = None) -> str:
    """A digest of these files' content, wherever they lie. A large file is read once, then remembered."""
    whole = hashlib.sha256()
    for path in files:
        stat = path.stat()
        seen = repr((os.path.realpath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        memo = cache_folder(cache) / "model-digests" / f"{hashlib.sha256(seen.encode()).hexdigest()[:32]}.txt"
        large = stat.st_size > 2**26
        if not (large and memo.is_file() and len(digest := memo.read_text()) == 64):
            running = hashlib.sha256()
            with path.open("rb") as file:
                while block := file.read(2**24):
                    running.update(block)
                    if large:
                        watch.phase("load", file.tell(), stat.st_size, f"checking {path.name}")
                        watch.check()
            digest = running.hexdigest()
            if large:
                memo.parent.mkdir(parents=True, exist_ok=True)
                write_text(memo, digest, durable=False)
        whole.update(digest.encode())
    return whole.hexdigest()[:32]
