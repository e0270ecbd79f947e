"""Every edit that was ever made, in SQLite. Rows are only added, so any change can be undone."""

import os
import sqlite3
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

_TABLES = """
CREATE TABLE IF NOT EXISTS songs (id INTEGER PRIMARY KEY, path BLOB UNIQUE, device, inode, size, modified);
CREATE INDEX IF NOT EXISTS songs_by_file ON songs (size, modified);
CREATE TABLE IF NOT EXISTS changes (id INTEGER PRIMARY KEY, time, title, undoes);
CREATE TABLE IF NOT EXISTS edits (song, label, change, text, PRIMARY KEY (song, label, change)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS edits_by_change ON edits (change);
CREATE TABLE IF NOT EXISTS mirrors (data BLOB PRIMARY KEY);
CREATE TABLE IF NOT EXISTS lyrics_files (data, name, song, change, PRIMARY KEY (data, name));
"""
_WITHIN = "path >= ? AND path < ?"

Cell = tuple[int, str]  # a song's id and a label


class Stamp(NamedTuple):
    """What a file keeps when it is renamed. The first two are text, since they may not fit SQLite's integers."""

    device: str
    inode: str
    size: int
    modified: int  # nanoseconds


class Song(NamedTuple):
    id: int
    path: Path | None  # None once another song has taken its place
    stamp: Stamp


class Edit(NamedTuple):
    text: str  # as in a cell of the sheet, so empty if the edit was taken back
    change: int


class Change(NamedTuple):
    """The edits that were saved together. A later change has a greater id."""

    id: int
    time: float
    title: str
    is_undone: bool


def _bounds(place: Path) -> tuple[bytes, bytes]:
    """The paths below a folder sort between these."""
    start = os.fsencode(os.path.join(place, ""))
    return start, start + b"\xff\xff"


def _path(stored: bytes) -> Path:
    return Path(os.fsdecode(stored))


class Store:
    """Whoever writes holds the owner's lock. Each method that writes edits commits them."""

    def __init__(self, file: Path | None) -> None:
        """With no file, it is empty."""
        self._db = sqlite3.connect(file or ":memory:", timeout=60)
        self._db.executescript(_TABLES)

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def songs(self) -> list[Song]:
        return self._songs("1")

    def song_at(self, path: Path) -> Song | None:
        return next(iter(self._songs("path = ?", os.fsencode(path))), None)

    def songs_like(self, stamp: Stamp) -> list[Song]:
        return self._songs("size = ? AND modified = ? AND inode = ?", stamp.size, stamp.modified, stamp.inode)

    def songs_in(self, folder: Path, most: int = -1) -> list[Song]:
        return self._songs(f"{_WITHIN} ORDER BY path LIMIT ?", *_bounds(folder), most)

    def _songs(self, condition: str, *values: object) -> list[Song]:
        rows = self._db.execute(f"SELECT * FROM songs WHERE {condition}", values)
        return [Song(song, _path(path) if path else None, Stamp(*stamp)) for song, path, *stamp in rows]

    def add_song(self, path: Path, stamp: Stamp) -> int:
        cursor = self._db.execute("INSERT INTO songs VALUES (NULL, ?, ?, ?, ?, ?)", (os.fsencode(path), *stamp))
        assert cursor.lastrowid
        return cursor.lastrowid

    def place_song(self, song: int, path: Path, stamp: Stamp) -> None:
        self._db.execute("UPDATE songs SET path = NULL WHERE path = ?", (os.fsencode(path),))
        columns = "path = ?, device = ?, inode = ?, size = ?, modified = ?"
        self._db.execute(f"UPDATE songs SET {columns} WHERE id = ?", (os.fsencode(path), *stamp, song))

    def history(self, song: int, label: str) -> list[Edit]:
        """The earliest first, beginning with the blank that every label has before it is edited."""
        query = "SELECT text, change FROM edits WHERE song = ? AND label = ? ORDER BY change"
        return [Edit("", 0), *(Edit(*row) for row in self._db.execute(query, (song, label)))]

    def edits_of(self, song: int) -> dict[str, Edit]:
        query = "SELECT label, text, max(change) FROM edits WHERE song = ? GROUP BY label"
        return {label: Edit(text, change) for label, text, change in self._db.execute(query, (song,))}

    def edits_since(self, change: int, folder: Path) -> dict[Path, dict[str, Edit]]:
        query = f"""SELECT path, label, text, change FROM edits CROSS JOIN songs ON song = id
            WHERE change > ? AND {_WITHIN} ORDER BY change"""
        found: dict[Path, dict[str, Edit]] = {}
        for path, label, text, number in self._db.execute(query, (change, *_bounds(folder))):
            found.setdefault(_path(path), {})[label] = Edit(text, number)
        return found

    def cells_of(self, change: int) -> list[Cell]:
        return list(self._db.execute("SELECT song, label FROM edits WHERE change = ?", (change,)))

    def record(self, title: str, texts: Mapping[Cell, str], undoes: int | None = None) -> None:
        """One change, of those cells that now differ."""
        changed = {cell: text for cell, text in texts.items() if self.history(*cell)[-1].text != text}
        if changed:
            row = (time.time(), title.encode("utf-8", "replace").decode(), undoes)
            change = self._db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?)", row).lastrowid
            edits = ((*cell, change, text) for cell, text in changed.items())
            self._db.executemany("INSERT INTO edits VALUES (?, ?, ?, ?)", edits)
        self.commit()

    def latest(self, before: float = float("inf")) -> int:
        """The id of the last change before that time, or 0."""
        row = self._db.execute("SELECT id FROM changes WHERE time < ? ORDER BY id DESC LIMIT 1", (before,)).fetchone()
        return int(row[0]) if row else 0

    def title_of(self, change: int) -> str:
        return str(self._db.execute("SELECT title FROM changes WHERE id = ?", (change,)).fetchone()[0])

    def changes(self, place: Path, most: int) -> list[Change]:
        """Those to a song, or to the songs in a folder. The latest is first."""
        query = f"""SELECT id, time, title, undoes FROM changes WHERE EXISTS (
            SELECT 1 FROM edits CROSS JOIN songs ON song = songs.id
            WHERE change = changes.id AND (path = ? OR {_WITHIN})) ORDER BY id DESC LIMIT ?"""
        found = []
        undone = set()
        for change, moment, title, undoes in self._db.execute(query, (os.fsencode(place), *_bounds(place), most)):
            found.append(Change(change, moment, title, change in undone))
            if change not in undone:
                undone.add(undoes)
        return found

    def mirrored_folders(self) -> list[Path]:
        return [_path(data) for (data,) in self._db.execute("SELECT data FROM mirrors")]

    def add_mirror(self, data: Path) -> None:
        self._db.execute("INSERT OR IGNORE INTO mirrors VALUES (?)", (os.fsencode(data),))
        self.commit()

    def lyrics_files(self, data: Path) -> dict[Path, tuple[int, int]]:
        """The song and the change that each file was written for, by its name in that folder's mirror."""
        rows = self._db.execute("SELECT name, song, change FROM lyrics_files WHERE data = ?", (os.fsencode(data),))
        return {_path(name): (song, change) for name, song, change in rows}

    def note_lyrics_files(self, data: Path, files: Iterable[tuple[Path, tuple[int, int]]]) -> None:
        self._db.execute("DELETE FROM lyrics_files WHERE data = ?", (os.fsencode(data),))
        rows = ((os.fsencode(data), os.fsencode(name), *written) for name, written in files)
        self._db.executemany("INSERT INTO lyrics_files VALUES (?, ?, ?, ?)", rows)
        self.commit()
