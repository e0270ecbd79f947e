"""`woodshed label`: what is known of each song goes into a LABELS folder, for its owner to correct."""

from collections.abc import Sequence
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.inputs.resolve import resolve_label
from woodshed_schemas.items import Item
from woodshed_schemas.labels.sheet import COLUMNS, SHEET, editing, read_sheet
from woodshed_schemas.requests import LabelsWritten

from ..data.scan import refuse_empty, scan
from ..runtime.watch import Watch
from ..speech.lrc_files import write_timed_lyrics
from .commands import Values, hub_files
from .drafting import write_drafts

_FILLED = [label for label in COLUMNS if label not in ("file", "use", "guessed")]


def command(values: Values, watch: Watch) -> LabelsWritten:
    request, settings = resolve_label(values, hub_files)
    read_sheet(request.out, lambda problem: None)  # refuses a damaged one before the slow work; the scan warns
    found = scan(settings.model_copy(update={"labels": request.out if request.out.exists() else None}), watch)
    refuse_empty(found, settings)
    if any(Path(item.path).is_relative_to(request.out) for item in found.items):  # as a playlist's songs may be
        raise SettingsError(f"Woodshed writes nothing among your songs in {request.out}; name another folder.", "out")
    root = settings.data.parent if settings.data.is_file() else settings.data
    written = LabelsWritten(
        folder=str(request.out),
        sheet=str(request.out / SHEET),
        songs=len(found.items),
        added=add_rows(found.items, root, request.out),
        skipped=found.skipped,
        warnings=found.warnings,
    )
    write_timed_lyrics(found.items, settings, written, watch)
    if request.caption_model:
        written.notes.append(write_drafts(request, request.caption_model, settings, found.items, watch))
    return written


def add_rows(items: Sequence[Item], root: Path, folder: Path) -> int:
    """A row for each song that has none. The rows that are there stay as they are, their blank cells included."""
    with editing(folder, lambda problem: None) as sheet:
        new = [item for item in items if item.name not in sheet]
        for item in new:
            sheet.add(item.name)
            for label in _FILLED:
                source = item.sources.get(label)
                # A copy of what LABELS says elsewhere would go on outranking it after it was corrected there.
                if source and not (root / source).is_relative_to(folder):
                    sheet.set(item.name, label, getattr(item, label), guessed=source == "estimate")
    return len(new)
