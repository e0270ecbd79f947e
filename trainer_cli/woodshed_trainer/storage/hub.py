"""Getting a base model's files from the hub. What is already here is used first, and needs no connection."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath

from huggingface_hub import HfApi, constants
from huggingface_hub.hf_api import RepoSibling

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.weight_files import STEMS

from ..runtime.watch import Watch
from .hub_cache import Listed, Listing, RepoCache
from .hub_damage import is_damaged
from .hub_digests import as_digest
from .hub_holder import frozen_holder
from .hub_requests import Token, ask, bounded, refusal
from .hub_transfer import Transfer

_RECONNECTS = 2
_LONGEST_IDLE = 360  # seconds, which outlasts the five minutes over which the hub counts requests
_WAIT_FOR_FROZEN = 5  # seconds without a byte from a lock's holder that is seen to be frozen
_WAIT_FOR_SILENT = 60  # the same for any other, which may be waiting for the hub or checking the file
# Planning weighs many settings against one model, and each request for a listing may wait or count toward a limit.
_last_listings: dict[Path, list[Listing]] = {}


def snapshots(repo: str, watch: Watch) -> Iterator[Path]:
    """The snapshots that the hub's own cache has of `repo`, whole or not, the preferred one first.

    They end before one with a damaged file. That is for `download` to mend, as an older one is another model.
    """
    cache = RepoCache(repo)
    for listing in cache.known():
        if any(is_damaged(cache, listing, name, watch) for name in listing.files):
            return
        yield cache.snapshot(listing.commit)


def local_copy(repo: str, whole: Callable[[Path], bool], watch: Watch) -> Path | None:
    """The first snapshot that passes the test `whole`, which may also refuse one."""
    for snapshot in snapshots(repo, watch):
        with suppress(SettingsError):
            if whole(snapshot):
                return snapshot
    return None


def repo_files(repo: str, watch: Watch | None = None) -> dict[str, int]:
    """A repository's files and their sizes; with no connection, as far as they are known here."""
    listings = _listings(RepoCache(repo), watch or Watch(), fresh=False)
    return {name: file.size for listing in reversed(listings) for name, file in listing.files.items()}


def require_reachable(repo: str, watch: Watch) -> None:
    """Refuse a repository that the hub can't list, unless some of it is here, which may need no connection."""
    if not RepoCache(repo).snapshots():
        repo_files(repo, watch)


def weight_bytes(files: Mapping[str, int], folder: Path) -> int:
    """Of the safetensors weights, whole or in shards, that `repo_files` has directly in `folder`."""
    patterns = [(folder / f"{stem}{end}.safetensors").as_posix() for stem in STEMS for end in ("", "-*")]
    return sum(count for name, count in files.items() if any(fnmatchcase(name, each) for each in patterns))


def still_to_download(repo: str, patterns: Sequence[str], watch: Watch | None = None) -> dict[str, int]:
    """The bytes that each matching file lacks. One that only needs checking or linking counts as 1, never as 0."""
    _, transfers = _plan(RepoCache(repo), patterns, watch or Watch(), fresh=False)
    return {each.name: max(1, each.listed.size - each.received()) for each in transfers}


def download(repo: str, patterns: Sequence[str], watch: Watch) -> Path:
    """The folder holding the repository's files that match. A model that is here is never updated."""
    return download_all({repo: patterns}, watch)[repo]


def download_all(wanted: Mapping[str, Sequence[str]], watch: Watch) -> dict[str, Path]:
    """`download` for a model that spans repositories, with one size and one count of progress."""
    caches = [RepoCache(repo) for repo in wanted]
    plans = {cache: _plan(cache, wanted[cache.repo], watch, fresh=True) for cache in caches}
    transfers = [transfer for _, lacking in plans.values() for transfer in lacking]
    for cache, (listing, lacking) in plans.items():
        if lacking:
            try:
                cache.remember(listing)
            except OSError as error:
                raise refusal(cache.repo, error) from error
            cache.remove_orphans(listing)
        elif not cache.snapshot(listing.commit).is_dir():
            raise SettingsError(f"{cache.repo} holds none of the files that this model needs; check the name.", "model")
    for transfer in transfers:
        if transfer.damaged:
            watch.note(f"The cached copy of {transfer.cache.repo}/{transfer.name} is damaged, so it is fetched again.")
    _announce(transfers, watch)
    total = sum(each.listed.size for each in transfers)
    done = 0
    # What a stop left comes first, so that the count starts where it ended. Weights come last, so that a folder
    # which has them has its small files too.
    for transfer in sorted(transfers, key=lambda each: (-each.received(), each.listed.size)):
        _run(transfer, done, total, watch)
        done += transfer.listed.size
    return {cache.repo: cache.snapshot(listing.commit) for cache, (listing, _) in plans.items()}


def _matching(listing: Listing, patterns: Sequence[str]) -> dict[str, Listed]:
    return {name: file for name, file in listing.files.items() if any(fnmatchcase(name, each) for each in patterns)}


def _listed(file: RepoSibling) -> Listed:
    if file.lfs:  # Its git blob is only the pointer to it.
        return Listed(file.size or 0, sha256=file.lfs.sha256)
    return Listed(file.size or 0, git_sha1=as_digest(file.blob_id))


def _list(repo: str, token: Token) -> Listing:
    info = HfApi().model_info(repo, files_metadata=True, token=token, timeout=bounded(constants.HF_HUB_ETAG_TIMEOUT))
    files = {file.rfilename: _listed(file) for file in info.siblings or ()}
    # Each of these becomes part of a path. Windows' rules are the stricter, as they know both slashes.
    names = [info.sha, *files, *(file.sha256 for file in files.values() if file.sha256)]
    if not info.sha or any(path.anchor or ".." in path.parts for path in map(PureWindowsPath, filter(None, names))):
        raise SettingsError(f"The hub's list of {repo}'s files is malformed; check HF_ENDPOINT.", "model")
    return Listing(info.sha, files)


def _listings(cache: RepoCache, watch: Watch, *, fresh: bool) -> list[Listing]:
    if fresh or cache.folder not in _last_listings:
        _last_listings[cache.folder] = _current_listings(cache, watch)
    return _last_listings[cache.folder]


def _current_listings(cache: RepoCache, watch: Watch) -> list[Listing]:
    """The hub's current listing, or else those of the snapshots that are here."""
    here = bool(cache.snapshots())
    try:
        return [ask(cache.repo, lambda token: _list(cache.repo, token), watch, 0 if here else _RECONNECTS, watch.check)]
    except SettingsError as error:
        if not here:
            raise
        watch.warn(f"{error} Going on with what was downloaded before.")
        return cache.known()


def _plan(cache: RepoCache, patterns: Sequence[str], watch: Watch, *, fresh: bool) -> tuple[Listing, list[Transfer]]:
    """The commit to use, and the matching files that its snapshot lacks or holds damaged."""

    def lacking(listing: Listing) -> dict[str, Listed]:
        matching = _matching(listing, patterns)
        return {name: file for name, file in matching.items() if not cache.holds(listing.commit, name)}

    def bytes_here(listing: Listing) -> int:
        here = _matching(listing, patterns).keys() - lacking(listing).keys()
        return sum((cache.snapshot(listing.commit) / name).stat().st_size for name in here)

    def chosen() -> Listing:
        for listing in cache.known():
            # Without the hub's listing, only patterns that are plain names can be seen to be met.
            certain = listing.complete or set(patterns) <= listing.files.keys()
            if certain and _matching(listing, patterns) and not lacking(listing):
                return listing
        return max(_listings(cache, watch, fresh=fresh), key=bytes_here)

    listing = chosen()
    transfers = [
        Transfer(cache, listing, name)
        for name in _matching(listing, patterns)
        if not cache.holds(listing.commit, name) or is_damaged(cache, listing, name, watch)
    ]
    for transfer in transfers:
        if not transfer.listed.size:  # some mirrors list no sizes
            ask(cache.repo, transfer.identify, watch, _RECONNECTS, watch.check)
    return listing, transfers


def _announce(transfers: Sequence[Transfer], watch: Watch) -> None:
    if all(each.name.endswith("config.json") for each in transfers):
        return
    here = sum(each.received() for each in transfers)
    rest = sum(each.listed.size for each in transfers) - here
    repos = " and ".join(dict.fromkeys(each.cache.repo for each in transfers))
    before = f" Another {size(here)} is already there." if here else ""
    watch.note(f"Downloading {size(rest)} from {repos} into {constants.HF_HUB_CACHE}.{before}")


def _run(transfer: Transfer, before: int, total: int, watch: Watch) -> None:
    repo = transfer.cache.repo
    label = f"{repo}/{transfer.name}"

    def tick() -> None:
        queued = " (another program is downloading it)" if transfer.queued else ""
        watch.phase("download", before + transfer.received(), total, label + queued)
        watch.check()

    def tick_unless_idle() -> None:
        """huggingface_hub waits out a 429 on a file's body by itself, however long it is told to."""
        tick()
        if transfer.queued:
            _go_around_if_stuck(transfer, label, watch)
        elif transfer.idle_seconds() > _LONGEST_IDLE:
            raise SettingsError(f"The hub has sent nothing of {label} for minutes; try again later.", "model")

    try:
        ask(repo, transfer.identify, watch, _RECONNECTS, tick)
        ask(repo, transfer.fetch, watch, 1, tick_unless_idle, transfer.received)  # it also reconnects by itself
    finally:
        transfer.abandoned.set()
    watch.phase("download", before + transfer.listed.size, total, label)


def _go_around_if_stuck(transfer: Transfer, label: str, watch: Watch) -> None:
    idle = transfer.idle_seconds()
    if idle < _WAIT_FOR_FROZEN:
        return
    lock = transfer.cache.lock_file(transfer.slot)
    holder = frozen_holder(lock)
    if holder or idle > _WAIT_FOR_SILENT:
        holder = holder or f"another program, which has the lock {lock} and makes no progress"
        watch.warn(f"The download of {label} is held by {holder}, so this job goes on with a copy of its own.")
        transfer.go_around()
