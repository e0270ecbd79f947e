"""Timing lyrics with the speech model. It works on a copy of the labels, and its results are saved as one edit."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.messages import listed
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.requests import LabelsWritten
from woodshed_schemas.userfiles.labels.sheet import read_sheet

from ...jobs.edits import StaleEdit
from ...jobs.tasks import Task
from .catalogue import Catalogue
from .studio import Studio


def time_songs(studio: Studio, catalogue: Catalogue, items: Sequence[Item], task: Task) -> LabelsWritten:
    began = time.time()
    edits = studio.catalogues.edits
    mirror, seen = catalogue.updated_labels()
    with catalogue.reading_only([item.name for item in items], mirror) as labels:
        before = set(labels.rglob("*.lrc"))
        try:
            return studio.ask(task, "label", catalogue.settings() | {"out": labels}, LabelsWritten)
        finally:  # what was timed before a cancel or a failure is kept too
            records = _records(items, labels, set(labels.rglob("*.lrc")) - before)
            outdated = {item.name for item in items if _was_corrected(catalogue.data, item, began)}
            while records:
                outdated |= {name for name, song in edits.since(catalogue.data, seen).items() if "lyrics" in song}
                with suppress(StaleEdit):
                    _save(studio, catalogue, [records[name] for name in records.keys() - outdated], seen)
                    break
            if outdated & records.keys():
                songs = listed(sorted(outdated & records.keys()))
                task.warnings.append(f"The lyrics of {songs} were changed meanwhile, and stay; time them again.")
            catalogue.edited()


def _save(studio: Studio, catalogue: Catalogue, records: list[dict[str, str]], seen: int) -> None:
    """A language that was typed meanwhile outranks the one that was heard."""
    later = studio.catalogues.edits.since(catalogue.data, seen)
    for record in records:
        if "language" in later.get(record["file"], {}):
            record.pop("language", None)
    studio.catalogues.edits.save(catalogue.data, records, seen)


def _records(items: Sequence[Item], labels: Path, written: set[Path]) -> dict[str, dict[str, str]]:
    sheet = read_sheet(labels, lambda problem: None)
    records = {}
    for item in items:
        names = (labels / f"{item.name}.lrc", (labels / item.name).with_suffix(".lrc"))
        file = next((file for file in names if file in written), None)
        if file:
            records[item.name] = {"file": item.name, "lyrics": file.read_text("utf-8")}
            if "language" in sheet.guessed(item.name):
                records[item.name]["language"] = sheet.get(item.name, "language")
    return records


def _was_corrected(data: Path, item: Item, began: float) -> bool:
    """In the file beside the song that its lyrics came from. A song that has since gone counts too."""
    source = data / item.sources.get("lyrics", "")
    is_beside = os.path.isfile(source) and source.is_relative_to(data)
    return not os.path.isfile(item.path) or (is_beside and source.stat().st_mtime > began)
