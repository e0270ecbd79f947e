"""Disk and Tidy: what takes room, and shrinking a finished run once its owner has seen what goes."""

from functools import lru_cache

from woodshed_schemas.protocol.disk import Disk
from woodshed_schemas.runs.folder import RunFolder

from ...jobs import tidying, usage
from ..web import Go, Page, Values
from ..work.studio import Studio


def disk(studio: Studio, values: Values) -> Page:
    if not values.live:
        _measured.cache_clear()
    found = _measured(studio)
    names = {run.path: run.path.relative_to(studio.limits.root).as_posix() for run in found.runs}
    return Page("disk.html", disk=found, names=names)


@lru_cache(maxsize=1)
def _measured(studio: Studio) -> Disk:
    """It starts a process and looks at every file, so an open page keeps its figures until it is loaded again."""
    return usage.disk(studio.limits.root, python=studio.python)


def _own_run(studio: Studio, values: Values) -> tuple[str, RunFolder]:
    name, folder = studio.run_named(values["run"])
    studio.limits.writable(folder.path)
    return name, folder


def offer_tidy(studio: Studio, values: Values) -> Page:
    name, folder = _own_run(studio, values)
    return Page("tidy.html", name=name, plan=tidying.tidy(folder, dry_run=True))


def tidy(studio: Studio, values: Values) -> Go:
    _, folder = _own_run(studio, values)
    tidying.tidy(folder)
    return Go("/disk")
