"""Songs: what would be used from each file, to check against the sound and correct."""

import re
from collections.abc import Callable, Sequence

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import ODDITIES, Inspection, Item
from woodshed_schemas.protocol.requests import LabelsWritten
from woodshed_schemas.userfiles.labels.sheet import LABEL_COLUMNS

from ...jobs.tasks import Task
from ..web import Page, Paged, Values
from ..work.catalogue import Catalogue
from ..work.edits import set_label
from ..work.form import checked_settings, equal_command, model_choices
from ..work.studio import Studio
from .folders import folders

_PAGE = 48
_VIEWS: dict[str, Callable[[Item], object]] = {
    "all": lambda item: True,
    "with a problem": lambda item: item.problems,
    "with no caption": lambda item: item.kind == "audio" and item.use != "no" and not item.caption,
    "sung": lambda item: item.sung,
    "left out": lambda item: item.use == "no",
}


def songs(studio: Studio, values: Values) -> Page:
    catalogue = studio.catalogues.named_or_latest(values["folder"])
    if catalogue is None:
        return folders(studio, values)
    if not values.live:
        catalogue.remember()  # as the folder that New run means
    if not values.live or catalogue.scan_task is None:
        catalogue.refresh()
    found = catalogue.found
    items = found.items if found else []
    used = [item for item in items if item.use != "no"]
    return Page(
        "songs.html",
        catalogue=catalogue,
        found=found,
        noun="picture" if found and not found.plain_text else "song",
        used=len(used),
        seconds=sum(item.seconds or 0 for item in used),
        untimed=sum(item.sung and not item.lines for item in used),
        views={name: sum(map(bool, map(test, items))) for name, test in _VIEWS.items()},
        view=values["view"] or "all",
        search=values["search"],
        paged=Paged(_matching(items, values), values.count("page"), _PAGE),
        unusable=[f"{skipped.name}: " + skipped.reason for skipped in found.skipped] if found else [],
        command=equal_command("inspect", catalogue.sources() | {"model": catalogue.opened.model}),
        oddities=ODDITIES,
        labels=LABEL_COLUMNS,
        models=model_choices(studio.limits, catalogue.opened.model),
        timing=timing_task(studio, catalogue),
    )


def _matching(items: Sequence[Item], values: Values) -> list[Item]:
    in_view = _VIEWS.get(values["view"], _VIEWS["all"])
    words = values["search"].casefold().split()

    def is_found(item: Item) -> bool:
        text = f"{item.name} {item.caption or ''}".casefold()
        return all(word in text for word in words)

    return [item for item in items if in_view(item) and is_found(item)]


def _chosen(found: Inspection | None, values: Values) -> list[Item]:
    """The songs that a form names: one by one, as all that the search finds, or as a suggestion's."""
    items = found.items if found else []
    if "everything" in values:
        return _matching(items, values)
    names = set(values.file_names("song"))
    if found:
        for suggestion in found.suggestions:
            if suggestion.looks_like == values["looks_like"]:
                names.update(suggestion.names)
    return [item for item in items if item.name in names]


def scan(studio: Studio, values: Values) -> None:
    catalogue = studio.catalogues.get(values["folder"])
    model = values["model"] or catalogue.opened.model
    checked_settings(studio.limits, {"data": str(catalogue.data), "model": model})
    catalogue.remember(model=model)
    catalogue.rescan()


def edit(studio: Studio, values: Values) -> None:
    catalogue = studio.catalogues.get(values["folder"])
    items = _chosen(catalogue.found, values)
    if not items:
        raise SettingsError("Tick at least one song first.")
    if "use" in values:  # from a button
        set_label(studio.limits, catalogue, items, "use", values["use"])
    else:
        set_label(studio.limits, catalogue, items, values["label"], values["value"])


def timing_task(studio: Studio, catalogue: Catalogue) -> Task | None:
    return studio.tasks.get(f"time {catalogue.key}")


def time_lyrics(studio: Studio, values: Values) -> None:
    """With the speech model, for the songs that the form names, or else for every sung one."""
    catalogue = studio.catalogues.get(values["folder"])
    found = catalogue.found
    sung = [item for item in (found.items if found else ()) if item.sung]
    items = catalogue.with_stems_of(_chosen(found, values) or sung)
    studio.limits.writable(catalogue.labels)
    others = ["*", "!*/", *("!/" + re.sub(r"[\\*?\[\] ]", r"\\\g<0>", item.name) for item in items)]

    def align(task: Task) -> LabelsWritten:
        request = catalogue.settings() | {"out": catalogue.labels, "skip": others}
        try:
            return studio.ask(task, "label", request, LabelsWritten)
        finally:
            catalogue.rescan()

    studio.tasks.start(f"time {catalogue.key}", "Timing the lyrics", "heavy", align)
