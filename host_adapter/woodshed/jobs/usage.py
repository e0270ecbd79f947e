"""`disk`: what the models, the caches and the runs take, and what of that is safe to remove."""

from contextlib import suppress
from pathlib import Path

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import action, counted
from woodshed_schemas.protocol.disk import Disk, StoredRun, Stores
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.sizes import bytes_in

from .commands import OnEvent, ask
from .keywords import Place
from .options import Cancel
from .overview import runs
from .tidying import tidy


def disk(root: Place = ".", *, python: Place | None = None, on_event: OnEvent = None, cancel: Cancel = None) -> Disk:
    """The downloaded models, the user's cache and those that runs name, and the runs under `root`."""
    found = [_stored(run.path, run.state) for run in runs(root)]
    caches = [cache for cache in map(_cache_of, found) if cache]
    stores = ask("stores", {"caches": caches}, Stores, python=python, on_event=on_event, cancel=cancel)
    return Disk(
        **vars(stores),
        runs=found,
        models_bytes=sum(model.bytes for model in stores.models),
        cache_bytes=sum(cache.bytes for cache in stores.caches),
        runs_bytes=bytes_in(*(run.path for run in found)),
        advice=_advice(stores, found),
    )


def _stored(path: Path, state: str) -> StoredRun:
    run = StoredRun(path=path, state=state, bytes=bytes_in(path), tidy_bytes=0)
    with suppress(WoodshedError, OSError):  # it can't be tidied
        run.tidy_bytes = tidy(path, dry_run=True).bytes
    return run


def _cache_of(run: StoredRun) -> Path | None:
    with suppress(WoodshedError):
        return RunFolder(run.path).read_settings().cache
    return None


def _advice(stores: Stores, found: list[StoredRun]) -> list[str]:
    advice = []
    untidy = [run.tidy_bytes for run in found if run.tidy_bytes]
    if untidy:
        freed = f"{size(sum(untidy))} of {counted(len(untidy), 'finished run')} is only needed to train further"
        advice.append(f"{freed}, or is stored twice; " + action("tidy") + " removes it.")
    cached = sum(cache.bytes for cache in stores.caches)
    if cached:
        safe = f"The cache's {size(cached)} is safe to remove while nothing trains, and is made again from your files"
        advice.append(f"{safe}; " + action("clear_cache") + " does that.")
    fetched = sum(model.bytes for model in stores.models if model.fetched_by_woodshed)
    if fetched:
        advice.append(
            f"The {size(fetched)} of models that Woodshed fetched is downloaded again when it is needed, so a model's "
            "folder is safe to delete while nothing uses it. If the hub's copy has changed, its runs can't be resumed."
        )
    if any(not model.fetched_by_woodshed for model in stores.models):
        advice.append("The models that other programs fetched may be in use by them.")
    return advice
