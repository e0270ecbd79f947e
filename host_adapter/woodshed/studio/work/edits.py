"""Changing a folder's labels and lyrics. They are written to its LABELS folder, and never beside the user's files.

Each change is also put into the last scan, so that it shows while the next scan finds what training makes of it.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import remove_file, write_text
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.userfiles.labels.sheet import LABEL_COLUMNS, NONE, SHEET, editing, mirrored
from woodshed_schemas.userfiles.labels.text import Unreadable, read_text
from woodshed_schemas.userfiles.labels.values import parse_label
from woodshed_schemas.userfiles.lyrics.lrc import as_lrc, is_lrc

from .catalogue import Catalogue
from .limits import StudioLimits

_TIMED = ".lrc"
_UNTIMED = ".lyrics.txt"


def _parsed(label: str, typed: str, argument: str) -> Any:
    """As training will read it."""
    try:
        return parse_label(label, typed)
    except ValueError as error:
        raise SettingsError(f"That was not saved: {error}.", argument) from None


def set_label(limits: StudioLimits, catalogue: Catalogue, items: Sequence[Item], label: str, typed: str) -> None:
    """A blank takes the edit back, and `none` says that the song has no such label."""
    if label not in LABEL_COLUMNS:
        raise SettingsError(f"Choose a label from {', '.join(LABEL_COLUMNS.values())}.", "label")
    value = None if typed.strip().casefold() == NONE else _parsed(label, typed, "value")
    cell = NONE if value is None and typed.strip() else value
    sheet_file = catalogue.labels / SHEET
    limits.writable(sheet_file)
    with catalogue.changing():
        with editing(catalogue.labels, lambda problem: None) as sheet:  # the scan gives its warnings
            for item in items:
                sheet.set(item.name, label, cell)
        for item in items:
            setattr(item, label, value)
            item.sources.pop(label, None)
            if value is not None:
                item.sources[label] = str(sheet_file)


def _lyrics_file(catalogue: Catalogue, item: Item, suffix: str) -> Path:
    """Under the song's whole name if another has the same stem."""
    place = mirrored(catalogue.labels, item.name)
    is_shared = len(catalogue.with_stems_of([item])) > 1
    return place.with_name((place.name if is_shared else place.stem) + suffix)


def lyrics_to_edit(limits: StudioLimits, catalogue: Catalogue, item: Item) -> str:
    """With their stamps, if they are timed."""
    for suffix in (_TIMED, _UNTIMED):
        with suppress(Unreadable):  # it is absent, or the scan says what is wrong with it
            return read_text(limits.inside(_lyrics_file(catalogue, item, suffix)), 2**20, lambda problem: None)
    return as_lrc(item.lyrics or "", item.lines, {}) if item.lines else item.lyrics or ""


def set_lyrics(limits: StudioLimits, catalogue: Catalogue, item: Item, text: str) -> None:
    """A blank takes the edit back."""
    _parsed("lyrics", text, "lyrics")
    files = {suffix: _lyrics_file(catalogue, item, suffix) for suffix in (_TIMED, _UNTIMED)}
    for file in files.values():
        limits.writable(file)
    with catalogue.changing():
        if text.strip():
            file = files.pop(_TIMED if is_lrc(text) else _UNTIMED)
            os.makedirs(file.parent, exist_ok=True)
            write_text(file, text.strip() + "\n")
        for outdated in files.values():
            remove_file(outdated)
