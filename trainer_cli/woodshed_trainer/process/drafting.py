"""`woodshed label --caption-model`: a model's drafts go into the sheet, marked as guessed."""

from collections.abc import Sequence

from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.requests import LabelRequest
from woodshed_schemas.settings import Settings
from woodshed_schemas.userfiles.labels.sheet import Sheet, editing, read_sheet

from ..runtime.watch import Watch


def _is_open(sheet: Sheet, song: Item) -> bool:
    """A draft that its owner cleared, or answered with `none`, is not written again."""
    return not sheet.get(song.name, "caption") and "caption" not in sheet.guessed(song.name)


def write_drafts(request: LabelRequest, planner: str, settings: Settings, items: Sequence[Item], watch: Watch) -> str:
    """Each is saved as it comes, so a stop loses none. Returns a sentence on what was done."""
    sheet = read_sheet(request.out, lambda problem: None)
    songs = [item for item in items if not item.caption and _is_open(sheet, item)]
    if not songs:
        return "No song lacks a caption, so none was drafted."
    from ..families.acestep.planner.drafts import draft_captions  # which brings torch

    drafted = 0
    for song, caption in draft_captions(songs, planner, request.codes_model, settings, watch):
        if not caption:
            watch.warn(f"The planner wrote no caption for {song.name}; write one, or try another seed.")
            continue
        with editing(request.out, lambda problem: None) as sheet:
            if _is_open(sheet, song):
                sheet.set(song.name, "caption", caption, guessed=True)
                drafted += 1
    return (
        f"The planner drafted {counted(drafted, 'caption')}, listed under Guessed. "
        "Listen and correct them: it can name the wrong genre, instruments or language."
    )
