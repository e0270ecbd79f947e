"""Excel workbooks, as tables."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import first_line
from woodshed_schemas.userfiles.labels.tables import (
    MAX_CELLS,
    MAX_TABLE,
    NO_HEADER,
    Record,
    Row,
    find_header,
    records,
    unescaped,
)
from woodshed_schemas.userfiles.labels.text import Unreadable, Warn, plain

WORKBOOKS = (".xlsx", ".xlsm")
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
MAX_ROWS = 100_000
MAX_CHARACTERS = 2**24


class LabelsLost(Unreadable):
    """Of a workbook that had shown itself to be a table of labels."""


@dataclass
class _Tally:
    """A workbook stores a text once however many cells show it, so its size says little of the work that it makes."""

    rows: int = 0
    cells: int = 0
    characters: int = 0

    def add(self, *, rows: int = 0, cells: int, characters: int) -> None:
        self.rows += rows
        self.cells += cells
        self.characters += characters
        limits = {"rows": MAX_ROWS, "cells": MAX_CELLS, "characters": MAX_CHARACTERS}
        for what, limit in limits.items():
            if getattr(self, what) > limit:
                raise Unreadable(f"it is over the limit of {limit:,} {what}; shorten or split it")


def read_workbook(path: Path, warn: Warn, check: Callable[[], None]) -> dict[str, Record]:
    """The rows of every visible sheet that has a header, by their places."""
    if not path.is_file():  # opening a pipe would wait for ever
        raise Unreadable("it is a broken link or no ordinary file; replace it")
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it passes over
            sheets = dict(_sheets(path, warn, check))
    except Unreadable:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part raises
        cause = f"it can't be read as a workbook ({first_line(error)[:100]})"
        raise Unreadable(f"{cause}; save it again with no password, or save it as CSV") from None
    headers = {title: header for title, rows in sheets.items() if (header := find_header(rows))}
    if not headers:
        raise Unreadable(NO_HEADER)
    for title in sheets:
        if sheets[title] and title not in headers:
            warn(f"the sheet {title!r} is not used, as {NO_HEADER}")
    return {
        f"row {number}" + (f" of {title}" if len(headers) > 1 else ""): record
        for title, header in headers.items()
        for number, record in records(header, sheets[title], warn)
    }


def _sheets(path: Path, warn: Warn, check: Callable[[], None]) -> Iterator[tuple[str, list[Row]]]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_TABLE:
            raise Unreadable(f"unpacked, it is over the limit of {MAX_TABLE // 2**20} MiB; shorten or split it")
        shown = load_workbook(file, read_only=True, data_only=True)
        typed = load_workbook(file, read_only=True)
        tally = _Tally()
        for sheet in shown.worksheets:
            if sheet.sheet_state == "visible":
                rows: dict[int, list[str]] = {}
                try:
                    rows.update(_rows(sheet, typed[sheet.title], tally, warn, check))
                    _spread_merged(rows, sheet, tally)
                except Unreadable as error:
                    raise (LabelsLost(error) if find_header(rows.items()) else error) from None
                yield sheet.title, list(rows.items())


def _rows(shown: Any, typed: Any, tally: _Tally, warn: Warn, check: Callable[[], None]) -> Iterator[Row]:
    """The rows that are not blank. `shown` has what each formula gave, and `typed` tells which cells hold one."""
    shown.reset_dimensions()  # some programs state them wrongly
    typed.reset_dimensions()
    for number, (results, formulas) in enumerate(zip(shown.iter_rows(), typed.iter_rows(), strict=True), 1):
        check()
        texts = [str(result.value) for result in results if result.value is not None]
        tally.add(rows=1 if texts else 0, cells=len(results) or 1, characters=sum(map(len, texts)))
        cells = [_text(result, formula, warn) for result, formula in zip(results, formulas, strict=True)]
        if any(cells):
            yield number, cells


def _text(result: Any, formula: Any, warn: Warn) -> str:
    from openpyxl.utils.escape import unescape

    if result.data_type == "e" or (formula.data_type == "f" and result.value is None and result.data_type == "n"):
        warn(f"the formula in cell {formula.coordinate} has no result, so it is not used; type the value there")
        return ""
    return "" if result.value is None else unescaped(plain(unescape(str(result.value))).strip())


def _spread_merged(rows: dict[int, list[str]], sheet: Any, tally: _Tally) -> None:
    """A cell that is merged down several rows speaks for each, though only the first holds its value."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # a sheet that is read as a stream does not list them
        merged = _MERGED.findall(source.read())
    last = max(rows, default=0)
    for reference in merged:
        column, top, _, bottom = range_boundaries(reference.decode())
        below = range(top + 1, min(bottom, last) + 1)
        values = rows.get(top, [])[column - 1 : column]
        tally.add(cells=len(below) * column, characters=len(below) * sum(map(len, values)))
        for value, number in product(values, below):
            cells = rows.get(number)
            if cells:
                cells.extend([""] * (column - len(cells)))
                cells[column - 1] = value
