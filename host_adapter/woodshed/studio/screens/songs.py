"""Songs: what would be used from each file, to check against the sound and correct."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import ODDITIES, Item
from woodshed_schemas.userfiles.labels.sheet import LABEL_COLUMNS

from ...jobs.tasks import Task
from ..web import Page, Paged, Saved, Values
from ..work.catalogue import Catalogue
from ..work.form import checked_settings, equal_command, model_choices
from ..work.scans import VIEWS, Scan, Tally
from ..work.studio import Studio
from ..work.timing import time_songs
from .folders import folders

_CHANGES = 30  # that a page lists at first
SONGS_ON_A_PAGE = 48


def songs(studio: Studio, values: Values) -> Page:
    catalogue = studio.catalogues.named_or_latest(values["folder"])
    if catalogue is None:
        return folders(studio, values)
    if not values.live:
        catalogue.remember()  # as the folder that New run means
    if not values.live or catalogue.scan_task is None:
        catalogue.refresh()
    scan = catalogue.scan
    seen = scan.shown if scan else 0
    found = scan.found if scan else None
    items = found.items if found else []
    unusable = [f"{skipped.name}: " + skipped.reason for skipped in found.skipped] if found else []
    tally = scan.tally if scan else Tally()
    return Page(
        "songs.html",
        catalogue=catalogue,
        found=found,
        noun="picture" if found and not found.plain_text else "song",
        used=tally.used,
        seconds=tally.seconds,
        untimed=tally.untimed,
        views=tally.views,
        view=values["view"] or "all",
        search=values["search"],
        paged=Paged(matching(items, values), values.count("page"), SONGS_ON_A_PAGE),
        unusable=[line for line in unusable if _has_words(line, values)],
        seen=seen,
        **listed_changes(studio, catalogue.data, values),
        command=equal_command("inspect", catalogue.sources() | {"model": catalogue.opened.model}),
        oddities=ODDITIES,
        labels=LABEL_COLUMNS,
        models=model_choices(studio.limits, catalogue.opened.model),
        timing=timing_task(studio, catalogue),
    )


def listed_changes(studio: Studio, place: Path, values: Values) -> dict[str, Any]:
    """Those that a page offers to undo, and how many to ask for next if there are more."""
    most = values.count("changes") or _CHANGES
    changes = studio.catalogues.edits.changes(place, most + 1)
    return {"changes": changes[:most], "more_changes": 4 * most if len(changes) > most else None}


def _has_words(text: str, values: Values) -> bool:
    return all(word in text.casefold() for word in values["search"].casefold().split())


def matching(items: Sequence[Item], values: Values) -> Sequence[Item]:
    """Those that the chosen view and the search leave."""
    is_whole = values["view"] == "all" or values["view"] not in VIEWS
    in_view = items if is_whole else list(filter(VIEWS[values["view"]], items))
    if not values["search"]:
        return in_view
    return [item for item in in_view if _has_words(f"{item.name} {item.caption or ''} {item.genre or ''}", values)]


def _chosen(scan: Scan | None, values: Values) -> list[Item]:
    """The songs that a form names: one by one, as all that the search finds, or as a suggestion's."""
    if scan is None:
        return []
    if "everything" in values:
        unticked = set(values.file_names("unticked"))
        return [item for item in matching(scan.found.items, values) if item.name not in unticked]
    names = set(values.file_names("song"))
    for suggestion in scan.found.suggestions:
        if suggestion.looks_like == values["looks_like"]:
            names.update(suggestion.names)
    return [scan.by_name[name] for name in sorted(names) if name in scan.by_name]


def scan(studio: Studio, values: Values) -> None:
    catalogue = studio.catalogues.get(values["folder"])
    model = values["model"] or catalogue.opened.model
    checked_settings(studio.limits, {"data": str(catalogue.data), "model": model})
    catalogue.remember(model=model)
    catalogue.rescan()


def edit(studio: Studio, values: Values) -> Saved:
    catalogue = studio.catalogues.get(values["folder"])
    scan = catalogue.scan
    items = _chosen(scan, values)
    if not (scan and items):
        raise SettingsError("Tick at least one song first.")
    label, text = ("use", values["use"]) if "use" in values else (values["label"], values["value"])
    if values["bulk"] == "put back":
        label, text = "use", ""
        items = [item for item in items if item.use == "no"]  # the others may be held out on purpose
        if not items:
            raise SettingsError("None of those songs is left out.")
    if label not in LABEL_COLUMNS:
        raise SettingsError(f"Choose a label from {', '.join(LABEL_COLUMNS.values())}.", "label")
    if values["bulk"] == "set" and not text.strip():
        raise SettingsError(f"Type the {LABEL_COLUMNS[label]} to set, or none for no such label.", "value")
    if values["bulk"] == "take back":
        text = ""
    records = [{"file": item.name, label: _cell(scan, item, label, text)} for item in items]
    return save(catalogue, records, values, "value")


def _cell(scan: Scan, item: Item, label: str, text: str) -> str:
    """Taking an edit back would not train a song that its own files or its looks leave out."""
    is_left_out = scan.unedited.get(item.name, item).use == "no"
    return "yes" if label == "use" and not text and is_left_out else text


def save(catalogue: Catalogue, records: list[dict[str, str]], values: Values, field: str) -> Saved:
    """A refusal is put beside `field`."""
    try:
        return Saved(catalogue.save(records, values.count("seen")))
    except SettingsError as error:
        error.argument = field
        raise


def undo(studio: Studio, values: Values) -> None:
    catalogue = studio.catalogues.get(values["folder"])
    studio.catalogues.edits.undo(catalogue.data, values.count("change") or 0)
    catalogue.edited()


def timing_task(studio: Studio, catalogue: Catalogue) -> Task | None:
    return studio.notices.task(f"time {catalogue.key}")


def time_lyrics(studio: Studio, values: Values) -> None:
    """With the speech model, for the songs that the form names, or else for every sung one that has no times."""
    catalogue = studio.catalogues.get(values["folder"])
    scan = catalogue.scan
    used = [item for item in (scan.found.items if scan else ()) if item.use != "no"]
    items = _chosen(scan, values) or [item for item in used if item.sung and not item.lines]
    if not items:
        raise SettingsError("No song has lyrics without times.")
    work = partial(time_songs, studio, catalogue, [item.model_copy(deep=True) for item in items])
    studio.tasks.start(f"time {catalogue.key}", "Timing the lyrics", "heavy", work)
