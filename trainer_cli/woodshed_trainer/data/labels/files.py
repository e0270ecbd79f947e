"""Each kind of label file, read into the book."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from woodshed_schemas.labels.tables import MAX_TABLE, Record, lines_of, read_table
from woodshed_schemas.labels.text import Unreadable, read_text
from woodshed_schemas.labels.values import label_named, read_labels

from ..songs.findings import Findings
from .dataset import Dataset, as_dataset
from .matching import Names
from .sources import LabelSources, Rank
from .tagged import is_tagged, tagged_fields
from .typed_json import parse_json

MAX_SIDECAR = 2**20  # bytes

TABLES = (".csv", ".tsv", ".tab")
_UNSUPPORTED = dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "CSV") | dict.fromkeys(
    (".lrc", ".srt", ".rtf", ".doc", ".docx", ".odt", ".pages", ".caption", ".lyrics"), "plain text ending in .txt"
)
LABEL_SUFFIXES = (".txt", ".json", ".jsonl", *TABLES, *_UNSUPPORTED)
_PAPERWORK = re.compile(r"read.?me|licen[cs]e|credits|copying|~\$", re.IGNORECASE)


def read_json(path: Path, limit: int, findings: Findings) -> Any:
    warn = findings.about(path)
    return parse_json(read_text(path, limit, warn), warn)


class TextRules(NamedTuple):
    plain_text: str  # the label that a song.txt holds
    tagged: bool  # whether tags within a text file are read as labels


class LabelReader:
    def __init__(self, names: Names, label_sources: LabelSources, findings: Findings, rules: TextRules) -> None:
        self._names = names
        self._label_sources = label_sources
        self._findings = findings
        self._plain_text = rules.plain_text
        self._tagged = rules.tagged

    def read(self, path: Path) -> Dataset | None:
        """Read any label file. A dataset JSON is handed back, since it can add songs."""
        suffix = path.suffix.lower()
        with self._naming(path):
            if suffix in TABLES:
                self._table(path)
            elif suffix == ".jsonl":
                self._json_lines(path)
            elif suffix == ".json":
                return self._json(path)
            elif self.is_sidecar(path) and suffix == ".txt":
                self._text(path)
            elif not _PAPERWORK.match(path.name):
                self._unmatched(path)
        return None

    def is_sidecar(self, path: Path) -> bool:
        return path.suffix.lower() not in TABLES and bool(self._owners(path)[0])

    @contextmanager
    def _naming(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            self._findings.warn(f"{self._findings.name(path)} is not used: {error}.")

    def _owners(self, path: Path) -> tuple[list[Path], str | None]:
        """The songs that `song.txt` or `song.caption.txt` belongs to, and the label in its name."""
        if songs := self._names.beside(path.parent, path.stem):
            return songs, None
        parts = re.fullmatch(r"(.+)[._]([^._]+)", path.stem)
        if parts and path.suffix.lower() == ".txt" and (label := label_named(parts[2])) not in (None, "file"):
            return self._names.beside(path.parent, parts[1]), label
        return [], None

    def _text(self, path: Path) -> None:
        songs, label = self._owners(path)
        warn = self._findings.about(path)
        text = "\n".join(line.rstrip() for line in read_text(path, MAX_SIDECAR, warn).strip().split("\n"))
        if not text:
            self._findings.gather("These label files are empty: {}.", self._findings.name(path))
        fields = tagged_fields(text, warn) if self._tagged and is_tagged(text) else [(label or self._plain_text, text)]
        labels = read_labels(fields, warn)
        for song in songs:
            self._label_sources.add(
                song, Rank.NAMED_TEXT if label else Rank.PLAIN_TEXT, self._findings.name(path), labels
            )

    def _unmatched(self, path: Path) -> None:
        if remedy := _UNSUPPORTED.get(path.suffix.lower()):
            if remedy == "CSV" or self.is_sidecar(path):
                raise Unreadable(f"this kind of file is not read; if it holds labels, save it as {remedy}")
            return
        try:  # a spreadsheet saves tab-separated text as .txt
            read_table(read_text(path, MAX_TABLE, lambda problem: None), lambda problem: None)
        except Unreadable:
            self._orphan(path)
        else:
            self._table(path)

    def _orphan(self, path: Path) -> None:
        message = "These files match no song, so they are not used as labels: {}; give each its song's name."
        self._findings.gather(message, self._findings.name(path))

    def _json(self, path: Path) -> Dataset | None:
        songs = self._owners(path)[0]
        value = read_json(path, MAX_TABLE, self._findings)
        if dataset := as_dataset(value, path, self._findings):
            return dataset
        if songs:
            self._song_json(path, value, songs)
        elif isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            self._rows(path, "entry", ((number, list(row.items())) for number, row in enumerate(value, 1)))
        else:
            self._orphan(path)
        return None

    def _song_json(self, path: Path, value: Any, songs: list[Path]) -> None:
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if not isinstance(value, dict) or not any(label_named(name) not in (None, "file") for name in value):
            raise Unreadable('it holds no labels; write them as {"caption": "...", "bpm": 120}')
        labels = read_labels(value.items(), self._findings.about(path))
        for song in songs:
            self._label_sources.add(song, Rank.SONG_JSON, self._findings.name(path), labels)

    def _table(self, path: Path) -> None:
        warn = self._findings.about(path)
        self._rows(path, "line", read_table(read_text(path, MAX_TABLE, warn), warn))

    def _json_lines(self, path: Path) -> None:
        warn = self._findings.about(path)
        text = read_text(path, MAX_TABLE, warn)
        if text.lstrip().startswith("["):
            self._json(path)
            return
        lines = lines_of(text)

        def rows() -> Iterator[tuple[int, Record]]:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        row = parse_json(line, warn, number)
                        yield number, list(row.items()) if isinstance(row, dict) else []
                except Unreadable as error:
                    warn(f"one line is not used, as {error}")

        self._rows(path, "line", rows())

    def _rows(self, path: Path, unit: str, rows: Iterable[tuple[int, Record]]) -> None:
        table = self._findings.name(path)
        findings = self._findings
        read = {}
        for number, record in rows:
            findings.check()
            read[f"{unit} {number}"] = read_labels(record, findings.about(path, f"{unit} {number}"))
        names = [labels.get("file", "") for labels in read.values()]
        for (place, labels), name, songs in zip(
            read.items(), names, self._names.meant(names, path.parent), strict=True
        ):
            if len(songs) == 1:
                self._label_sources.add(songs[0], Rank.TABLE, f"{table}, {place}", labels)
            elif songs:
                findings.ambiguous(path, place, name, songs)
            else:
                message = "These rows match no song, so they are not used: {}; check the file names."
                findings.gather(message, f"{name[:200] or 'no name'} ({table}, {place})")
        if not read:
            findings.about(path)("it has no usable row; fill it in or remove it")
