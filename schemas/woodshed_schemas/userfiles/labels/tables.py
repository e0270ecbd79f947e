"""CSV and TSV as spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ...messages import listed
from .text import Unreadable, Warn
from .values import NAMING, is_read, label_named

Record = list[tuple[str, object]]
Row = tuple[int, list[str]]  # its line number and its cells

MAX_TABLE = 64 * 2**20  # bytes
MAX_LINES = 1_000_000
MAX_CELLS = 10_000_000
NO_HEADER = "it has no header row with a File or Title column and a label, such as Caption; add one"
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50  # that may stand above the header
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class Header(NamedTuple):
    line: int
    names: list[str]

    @property
    def labels(self) -> set[str]:
        return {label for name in set(self.names) if (label := label_named(name))}

    @property
    def fit(self) -> tuple[int, int]:
        """Of several rows that could be the header, the first with the most labels is."""
        return len(self.labels), -self.line


def escaped(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, and takes it as text after an apostrophe."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescaped(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def lines_of(text: str) -> list[str]:
    if text.count("\n") > MAX_LINES:
        raise Unreadable(f"it is over the limit of {MAX_LINES:,} lines; shorten or split it")
    return text.split("\n")


def find_header(rows: Iterable[Row]) -> Header | None:
    """The row that has a column for the songs' names and one for a label."""
    tops = (Header(*row) for row in islice(rows, _TITLE_ROWS))
    headers = [top for top in tops if top.labels & set(NAMING) and top.labels - set(NAMING)]
    return max(headers, key=lambda header: header.fit, default=None)


def split_table(text: str, *, as_written: bool = False) -> tuple[str, Header, Iterator[Row]]:
    """The separator, the header that shows it to be in use, and every row that is not blank.

    With `as_written`, a cell keeps the apostrophe that guards it, so that it can be written back unchanged.
    """
    if max(map(text.count, _SEPARATORS)) > MAX_CELLS:
        raise Unreadable(f"it is over the limit of {MAX_CELLS:,} cells; shorten or split it")
    lines = [line + "\n" for line in lines_of(text)]
    headers = {separator: header for separator in _SEPARATORS if (header := find_header(_rows(lines, separator)))}
    if not headers:
        raise Unreadable(NO_HEADER)
    separator = max(headers, key=lambda separator: headers[separator].fit)
    rows = _rows(lines, separator)
    if not as_written:
        rows = ((number, list(map(unescaped, cells))) for number, cells in rows)
    return separator, headers[separator], rows


def read_table(text: str, warn: Warn) -> Iterator[tuple[int, Record]]:
    """Each row below the header, with its line number."""
    separator, header, rows = split_table(text)
    width = max(index for index, name in enumerate(header.names) if name) + 1

    def fitting() -> Iterator[Row]:
        for number, cells in rows:
            if number > header.line and any(cells[width:]):
                remedy = f"quote text that holds {separator!r}"
                warn(f"line {number} has more cells than the header and is not used; {remedy}")
            else:
                yield number, cells

    return records(header, fitting(), warn)


def records(header: Header, rows: Iterable[Row], warn: Warn) -> Iterator[tuple[int, Record]]:
    labels = header.labels
    read = {name for name in set(header.names) if is_read(name, labels)}
    unused = [repr(name[:40]) for name in header.names if name and name not in read]
    if unused:
        warn(f"these columns are not labels and are not used: {listed(unused)}")
    return (
        (number, [(name, cell) for name, cell in zip(header.names, cells, strict=False) if name in read])
        for number, cells in rows
        if number > header.line and cells != header.names
    )


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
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
        cells = [cell.strip() for cell in cells]
        if any(cells):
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
