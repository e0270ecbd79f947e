"""CSV and TSV as spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from ..songs.findings import listed
from .text import Unreadable, Warn
from .values import label_named

Record = list[tuple[str, object]]

MAX_LINES = 1_000_000
MAX_SEPARATORS = 10_000_000
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50  # that may stand above the header


def lines_of(text: str) -> list[str]:
    if text.count("\n") > MAX_LINES:
        raise Unreadable(f"it is over the limit of {MAX_LINES:,} lines; shorten or split it")
    return text.split("\n")


def read_table(text: str, warn: Warn) -> Iterator[tuple[int, Record]]:
    """Each row below the header, with its line number. The header shows which separator is in use."""
    if max(map(text.count, _SEPARATORS)) > MAX_SEPARATORS:
        raise Unreadable(f"it is over the limit of {MAX_SEPARATORS:,} cells; shorten or split it")
    lines = [line + "\n" for line in lines_of(text)]
    headers = [
        (len(labels), -number, separator, cells)
        for separator in _SEPARATORS
        for number, cells in islice(_rows(lines, separator), _TITLE_ROWS)
        if "file" in (labels := {label_named(cell) for cell in set(cells)} - {None}) and len(labels) > 1
    ]
    if not headers:
        raise Unreadable("it has no header row with a File column and a label, such as Caption; add one")
    _, minus_start, separator, header = max(headers)
    if unused := [repr(name[:40]) for name in header if name and not label_named(name)]:
        warn(f"these columns are not labels and are not used: {listed(unused)}")
    return _records(lines, separator, header, -minus_start, warn)


def _records(
    lines: list[str], separator: str, header: list[str], start: int, warn: Warn
) -> Iterator[tuple[int, Record]]:
    width = max(index for index, name in enumerate(header) if name) + 1
    for number, cells in _rows(lines, separator):
        if number <= start or cells == header:
            continue
        if any(cells[width:]):
            warn(f"line {number} has more cells than the header and is not used; quote text that holds {separator!r}")
        else:
            yield number, [(name, cell) for name, cell in zip(header, cells, strict=False) if label_named(name)]


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    at = 0
    # Where a quote that ran on over line ends last failed. One that is left open before there fails in the same
    # way, and following each of them would take quadratic time.
    failed_at = 0
    while at < len(lines):
        rest = (lines[index] for index in range(at, at + 1 if at < failed_at else len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
            used = reader.line_num
        except csv.Error:  # quotes that are part of the text, which a lenient reader would drop or run on from
            cells = _split(lines[at], separator)
            used = 1
            failed_at = max(failed_at, at + reader.line_num - 1)
        if any(cells := [cell.strip() for cell in cells]):
            yield at + 1, cells
        at += used


def _split(line: str, separator: str) -> list[str]:
    """One line, where only a cell that is quoted from end to end loses its quotes."""
    cell = re.compile(rf' *"((?:[^"]|"")*+)" *(?=[{separator}\n])|([^{separator}\n]*)')
    cells = []
    at = 0
    while at < len(line) and (match := cell.match(line, at)):
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        at = match.end() + 1
    return cells
