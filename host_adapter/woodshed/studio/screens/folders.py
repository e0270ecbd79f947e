"""Choosing a folder by browsing, or making the demo's."""

import os
import shutil
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from woodshed_schemas.protocol.requests import Demo
from woodshed_schemas.userfiles.formats import SUFFIXES, read_suffixes

from ...jobs.tasks import Task
from ..web import Go, Page, Paged, Values, link, pasted_path
from ..work.limits import Absent
from ..work.studio import Studio

_PAGE = 60
_MOST_COUNTED = 5000  # files in each folder that is listed
_DEMO_PREVIEW_EVERY = 20  # so that there are steps to choose among


@dataclass(frozen=True)
class Listed:
    path: Path
    counts: dict[str, int]  # of the songs and pictures that lie directly in it


def folders(studio: Studio, values: Values) -> Page:
    limits = studio.limits
    allowed = limits.readable[:-1]
    here = limits.inside(values["path"] or allowed[0], "path")
    if not here.is_dir():
        raise Absent(f"There is no folder at {here}; it may have been moved or deleted.")
    inner = Paged(limits.folders_in(here), values.count("page"), _PAGE)
    demo = studio.tasks.get("demo") if "demo" in values else None
    return Page(
        "folders.html",
        here=_listed(here),
        trail=[folder for folder in reversed(here.parents) if limits.may_read(folder)],
        others=[folder for folder in allowed if not here.is_relative_to(folder)],
        inner=inner,
        listed=list(map(_listed, inner.shown)),
        recent=studio.catalogues.recent()[:5],
        demo=demo,
    )


def _listed(folder: Path) -> Listed:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name.lower() for entry in islice(entries, _MOST_COUNTED) if not entry.name.startswith(".")]
    except OSError:  # opening it says why
        names = []
    counts = {medium: sum(name.endswith(read_suffixes(medium)) for name in names) for medium in SUFFIXES}
    return Listed(folder, {medium: count for medium, count in counts.items() if count})


def choose(studio: Studio, values: Values) -> Go:
    typed = values["path"]
    if not (studio.limits.may_read(Path(typed)) and os.path.isdir(typed)):  # or its spaces and quotes are its own
        typed = pasted_path(typed)
    if not typed.strip():
        raise Absent("Type a folder's whole path.", "path")
    return Go(link("/songs", folder=studio.catalogues.open(typed).key))


def make_demo(studio: Studio, values: Values) -> Go:
    def write(task: Task) -> str:
        folder = studio.limits.root / studio.unused_name("demo")
        folder.mkdir()
        try:
            settings = studio.ask(task, "demo", {"folder": folder}, Demo).settings
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        catalogue = studio.catalogues.open(settings.pop("data"))
        model = settings.pop("model")
        settings |= {"preview_every": _DEMO_PREVIEW_EVERY, "out": f"{folder.name}-run"}
        catalogue.remember(model=model, suggested={name: str(value) for name, value in settings.items()})
        return catalogue.key

    studio.tasks.start("demo", "Making a miniature model and a few tunes", "short", write)
    return Go(link("/", demo=1))
