"""labels.csv in a LABELS folder, edited cell by cell so that all else in it stays as its owner left it."""

import csv
import io
import os
import posixpath
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from ...errors import SettingsError, why_unwritten
from ...files import new_file, new_output, sync
from .tables import MAX_TABLE, escaped, split_table, unescaped
from .text import Unreadable, Warn, plain, read_text
from .values import Labels, copy_mark, label_named, parse_guessed, read_labels

SHEET = "labels.csv"
NONE = "none"  # in a cell: the song has no such label, whatever lies beside it
COLUMNS = {
    "file": "File",
    "use": "Use",
    "caption": "Caption",
    "genre": "Genre",
    "bpm": "BPM",
    "keyscale": "Key",
    "timesignature": "Time signature",
    "language": "Language",
    "instrumental": "Instrumental",
    "guessed": "Guessed",
    "copied": "Copied",
}
LABEL_COLUMNS = {label: title for label, title in COLUMNS.items() if label not in ("file", "guessed", "copied")}
_OUTSIDE = "outside"
_STORED = "was-"


def mirrored(folder: Path, name: str) -> Path:
    """Where the song with this name would lie in a LABELS folder. A song outside DATA goes by its whole path."""
    path = PurePath(name)
    return folder.joinpath(_OUTSIDE, *path.parts[1:]) if path.anchor else folder / path


class SheetSavedMeanwhile(SettingsError):
    """Another program saved the sheet while it was being edited here, and its save was left as it is."""


class Sheet:
    """Rows go by an item's name, or by a folder's. Columns go by their label."""

    def __init__(self, text: str = "") -> None:
        table = text if text.strip() else ",".join(COLUMNS.values())
        self._separator, header, rows = split_table(table, as_written=True)
        by_line = dict(rows)
        self._rows = list(by_line.values())
        self._header = by_line[header.line]
        self._columns = {label_named(name): index for index, name in reversed(list(enumerate(self._header)))}
        named = [(self._cell(row, "file"), row) for line, row in by_line.items() if line > header.line]
        self._named = {_key(name): row for name, row in named if name}  # of two rows, the later counts
        self.changed = False

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._named

    def names(self) -> list[str]:
        return list(self._named)

    def get(self, name: str, label: str) -> str:
        return self._cell(self._named.get(_key(name), []), label)

    def guessed(self, name: str) -> frozenset[str]:
        """The labels in this row that a machine filled in. Their owner may have corrected or cleared them since."""
        return parse_guessed(self.get(name, "guessed"))

    def set(self, name: str, label: str, value: str | float | bool | None, *, guessed: bool = False) -> None:
        self.add(name)
        row = self._named[_key(name)]
        self._write(row, label, as_cell(value))
        self.set_mark(name, label, "")
        marks = self.guessed(name) | {label} if guessed else self.guessed(name) - {label}
        if marks != self.guessed(name):
            self._write(row, "guessed", ", ".join(title for mark, title in COLUMNS.items() if mark in marks))

    def copy(self, name: str, label: str, value: str | float | bool | None, *, guessed: bool = False) -> None:
        """Show what another source says. Until the cell is edited, that source still counts."""
        if self.is_copy(name, label) and self.get(name, label) == as_cell(value):
            return
        self.set(name, label, value, guessed=guessed)
        self.set_mark(name, label, self._copy_mark(name, label))

    def is_copy(self, name: str, label: str) -> bool:
        """Whether the cell is as `copy` left it."""
        mark = self.mark(name, label)
        return bool(mark) and mark == self._copy_mark(name, label)

    def mark_as_stored(self, name: str, label: str) -> None:
        """A table that is saved from the sheet then speaks only by the cells that are typed into it."""
        mark = NONE if self.get(name, label).casefold() == NONE else self._copy_mark(name, label)
        self.set_mark(name, _STORED + label, mark)

    def _copy_mark(self, name: str, label: str) -> str:
        value = read_labels([(label, self.get(name, label))], lambda problem: None).get(label)
        return "" if value is None else copy_mark(label, value).removeprefix(f"{label}:")

    def mark(self, name: str, kind: str) -> str:
        """What follows `kind:` in the row's Copied cell."""
        marks = (mark.partition(":") for mark in self.get(name, "copied").split())
        return next((text for other, _, text in marks if other == kind), "")

    def set_mark(self, name: str, kind: str, text: str) -> None:
        marks = [other for other in self.get(name, "copied").split() if not other.startswith(f"{kind}:")]
        if text:
            marks.append(f"{kind}:{text}")
        self._write(self._named[_key(name)], "copied", " ".join(sorted(marks)))

    def clear(self, name: str) -> None:
        """Empty a row's labels. The row goes too, unless its owner has written something else in it."""
        row = self._named[_key(name)]
        for label in COLUMNS.keys() - {"file"}:
            self._write(row, label, "")
        if sum(map(bool, row)) == 1:
            self._rows.remove(row)
            del self._named[_key(name)]
            self.changed = True

    def add(self, name: str) -> None:
        """An empty row, unless there is one of that name."""
        if name not in self:
            row = self._named[_key(name)] = []
            self._rows.append(row)
            self._write(row, "file", f"./{name}" if name[:1].isspace() else name)  # a cell loses its outer spaces

    def as_text(self) -> str:
        text = io.StringIO()
        padded = (row + [""] * (len(self._header) - len(row)) for row in self._rows)
        csv.writer(text, delimiter=self._separator).writerows(padded)
        return text.getvalue()

    def _cell(self, row: list[str], label: str) -> str:
        index = self._columns.get(label, len(row))
        return unescaped(row[index]) if index < len(row) else ""

    def _write(self, row: list[str], label: str, cell: str) -> None:
        if cell == self._cell(row, label):
            return
        if label not in self._columns:
            self._columns[label] = max(map(len, self._rows))
            self._write(self._header, label, COLUMNS.get(label, label.capitalize()))
        index = self._columns[label]
        row.extend([""] * (index + 1 - len(row)))
        row[index] = escaped(cell)
        self.changed = True


def without_stored(row: Labels) -> Labels:
    """A row of another table, less the cells that are still as `mark_as_stored` found them in the sheet."""
    marks = {label: f"{label}:{NONE}" if value is None else copy_mark(label, value) for label, value in row.items()}
    return {label: value for label, value in row.items() if _STORED + marks[label] not in row.get("copied", ())}


def _key(name: str) -> str:
    """Equal for spellings of one path. Case counts, since two songs may differ in nothing else."""
    return posixpath.normpath(plain(name).replace("\\", "/"))


def as_cell(value: str | float | bool | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def read_sheet(folder: Path, warn: Warn) -> Sheet:
    """An empty one, if the folder has none yet."""
    path = folder / SHEET
    if not os.path.lexists(path):
        return Sheet()
    try:
        return Sheet(read_text(path, MAX_TABLE, lambda problem: warn(f"{path}: {problem}.")))
    except Unreadable as error:
        raise SettingsError(f"{path} was left as it is, since {error}.", "labels") from None


def _contents(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_TABLE:
            return path.read_bytes()
    return None


@contextmanager
def editing(folder: Path, warn: Warn) -> Iterator[Sheet]:
    """Hold it only briefly: if another program saves it meanwhile, that save stays and this one is refused."""
    guesses: list[str] = []
    is_new = not os.path.lexists(folder / SHEET)
    before = _contents(folder / SHEET)
    sheet = read_sheet(folder, guesses.append)
    for guess in guesses:
        warn(guess)
    yield sheet
    if not sheet.changed:
        return
    path = folder / SHEET
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if guesses:  # of its encoding, and a wrong one could not be undone once it was saved as UTF-8
            with new_output(folder / f"{SHEET}.{time.strftime('%Y%m%d-%H%M%S')}.bak") as copy:
                shutil.copyfile(path, copy)
        with (new_output if is_new else new_file)(path) as scratch:
            scratch.write_bytes(sheet.as_text().encode("utf-8-sig", "replace"))  # Excel needs the mark to see UTF-8
            sync(scratch)  # the slow part comes before the last look
            if _contents(path) != before:
                raise SheetSavedMeanwhile(f"{path} was saved by another program just now; try again.", "labels")
    except OSError as error:
        remedy = "close it in your spreadsheet, or check the folder, and try again"
        raise SettingsError(f"{path} can't be written {why_unwritten(error, remedy)}", "labels") from None
