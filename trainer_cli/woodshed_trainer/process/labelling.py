"""`woodshed label`: what is known of each song goes into a LABELS folder, for its owner to correct."""

from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Inspection
from woodshed_schemas.protocol.requests import LabelsWritten
from woodshed_schemas.runs.resolve import resolve_label
from woodshed_schemas.userfiles.labels.sheet import LABEL_COLUMNS, SHEET, editing, read_sheet

from ..data.scan import refuse_empty, scan
from ..runtime.watch import Watch
from ..speech.lrc_files import write_timed_lyrics
from .commands import Values, hub_files
from .drafting import write_drafts

_FILLED = [label for label in LABEL_COLUMNS if label != "use"]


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
        added=add_rows(found, root, request.out),
        skipped=found.skipped,
        warnings=found.warnings,
    )
    write_timed_lyrics(found.items, settings, written, watch)
    if request.caption_model:
        written.notes.append(write_drafts(request, request.caption_model, settings, found.items, watch))
    return written


def add_rows(found: Inspection, root: Path, folder: Path) -> int:
    """A row for each song that has none. In the rows that are there, only unedited copies change, with their source."""
    with editing(folder, lambda problem: None) as sheet:
        left_out = [skipped.name for skipped in found.skipped if skipped.left_out_by == "looks"]
        new = {name for name in (*(item.name for item in found.items), *left_out) if name not in sheet}
        for name in sorted(new):
            sheet.add(name)
        for item in found.items:
            for label in _FILLED:
                source = item.sources.get(label)
                is_from_outside = source and not (root / source).is_relative_to(folder)
                is_open = item.name in new or sheet.is_copy(item.name, label)
                # A stem has no source of its own for what it inherits, so a copy would outrank its song's.
                if is_from_outside and is_open and not item.stem:
                    sheet.copy(item.name, label, getattr(item, label), guessed=source == "estimate")
    return len(new)
