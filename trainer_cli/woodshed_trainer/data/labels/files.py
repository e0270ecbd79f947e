"""Each kind of label file, read into the songs' sources."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.items import LabelFile
from woodshed_schemas.userfiles.formats import SUFFIXES
from woodshed_schemas.userfiles.labels.sheet import NONE, SHEET, without_stored
from woodshed_schemas.userfiles.labels.tables import MAX_TABLE, Record, lines_of, read_table, split_table
from woodshed_schemas.userfiles.labels.text import Unreadable, read_text
from woodshed_schemas.userfiles.labels.values import (
    NAMING,
    SONG_LABELS,
    Labels,
    is_lyric_sheet,
    label_named,
    read_labels,
)

from ..lyrics.label_tracks import is_label_track
from ..lyrics.reading import is_timed
from ..lyrics.transcripts import is_segments, is_transcript, with_transcript_as_lyrics
from ..songs.findings import Findings
from .dataset import Dataset, as_dataset
from .field_text import fields_in
from .matching import Names
from .rows import Rows
from .sources import LabelSources, Rank
from .tagged import is_tagged
from .typed_json import parse_json
from .workbooks import WORKBOOKS, LabelsLost, read_workbook

MAX_SIDECAR = 2**20  # bytes

TABLES = (".csv", ".tsv", ".tab")
_TIMED = (".lrc", ".srt", ".vtt", ".ttml")
_LABEL_IN_SUFFIX = {".caption": "caption", ".lyrics": "lyrics"} | dict.fromkeys(_TIMED, "lyrics")
_UNSUPPORTED = dict.fromkeys((".xls", ".ods", ".numbers"), "CSV") | dict.fromkeys(
    (".rtf", ".doc", ".docx", ".odt", ".pages"), "plain text ending in .txt"
)
_HEAD = 2**16  # bytes that show whether a file began as a table of labels
_PAPERWORK = re.compile(r"read.?me|licen[cs]e|credits|copying|~\$", re.IGNORECASE)
# The song's name and then the label's.
_LABEL_IN_NAME = (re.compile(r"(.+)[._]([^._]+)"), re.compile(r"(.+?)[\s._–—-]+[(\[]?([^\W_]+)[)\]]?"))
_LANGUAGE_IN_NAME = re.compile(r"(.+)[._](?:[a-z]{2,3}(?:[-_]\w{2,8}){0,2}|lyrics)", re.IGNORECASE)


def note_label_file(path: Path, findings: Findings) -> None:
    file = findings.stored(path)
    with suppress(OSError):  # whoever reads it says what is wrong with it
        if file.is_file() and file.stat().st_size <= MAX_TABLE:
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
            findings.label_files[findings.name(path)] = LabelFile(path=path, digest=digest)


def read_json(path: Path, limit: int, findings: Findings) -> Any:
    warn = findings.about(path)
    return parse_json(read_text(findings.stored(path), limit, warn), warn)


class TextRules(NamedTuple):
    plain_text: str  # the label that a song.txt holds
    tagged: bool  # whether tags and `name: value` rows within a text file are read as labels
    needs_tables: bool = True  # False for a run under way, which has stored its labels


class LabelReader:
    def __init__(
        self,
        names: Names,
        label_sources: LabelSources,
        findings: Findings,
        rules: TextRules,
        songs_folder: Callable[[Path], Path] = lambda path: path.parent,
    ) -> None:
        """`songs_folder` gives the folder that a label file speaks of."""
        self._names = names
        self._label_sources = label_sources
        self._findings = findings
        self._plain_text = rules.plain_text
        self._tagged = rules.tagged
        self._needs_tables = rules.needs_tables
        self._songs_folder = songs_folder
        self._rows = Rows(names, label_sources, findings)

    def read(self, path: Path, *, is_given: bool = False) -> Dataset | None:
        """Read any label file. A dataset JSON is handed back, since it can add songs.

        A table that can't be read is refused, since the songs that it leaves out would train.
        """
        try:
            return self._read(path)
        except Unreadable as error:
            if self._needs_tables and (is_given or isinstance(error, LabelsLost) or self._is_table_of_labels(path)):
                refusal = f"{path} can't be used: {error}. To go on without its labels, move it away"
                if self._label_sources.corrects:
                    raise SettingsError(f"{refusal}.", "labels") from None
                remedy = " or leave it out with " + setting("skip") + "."
                raise SettingsError(refusal + remedy, "data") from None
            self._findings.warn(f"{self._findings.name(path)} is not used: {error}.")
            return None

    def _read(self, path: Path) -> Dataset | None:
        suffix = path.suffix.lower()
        if suffix in TABLES:
            self._table(path)
        elif suffix == ".jsonl":
            self._json_lines(path)
        elif suffix == ".json":
            return self._json(path)
        elif self.is_sidecar(path) and suffix in (".txt", *_LABEL_IN_SUFFIX):
            self._text(path)
        elif _PAPERWORK.match(path.name):
            pass
        elif suffix in WORKBOOKS:
            rows = read_workbook(self._findings.stored(path), self._findings.about(path), self._findings.check)
            self._records(path, rows.items())
        else:
            self._unmatched(path)
        return None

    def _is_table_of_labels(self, path: Path) -> bool:
        """Among the songs lie other tables too, such as accounts. Its place, its name or its beginning must tell."""
        suffix = path.suffix.lower()
        if suffix not in (*TABLES, *WORKBOOKS, ".json", ".jsonl") or self.is_sidecar(path):
            return False
        file = self._findings.stored(path)
        head = _head(file)
        if head is not None and not head.strip() and file.stat().st_size < 4:  # an empty one says nothing
            return False
        if self._label_sources.corrects or path.stem.lower() in ("labels", "metadata"):
            return True
        if suffix in TABLES:
            with suppress(Unreadable):
                return bool(split_table(head or ""))
        return suffix.startswith(".json") and any(f'{song}"' in (head or "").lower() for song in SUFFIXES["songs"])

    def is_sidecar(self, path: Path) -> bool:
        return path.suffix.lower() not in (*TABLES, *WORKBOOKS) and bool(self._owners(path)[0])

    def add_rows(self, path: Path, rows: Mapping[str, Labels]) -> None:
        self._rows.add(path, self._songs_folder(path), rows)

    def _owners(self, path: Path) -> tuple[list[Path], str | None]:
        """The songs that `song.txt` or `song.caption.txt` belongs to, and the label in its name."""
        folder = self._songs_folder(path)
        suffix = path.suffix.lower()
        stem = path.stem
        if suffix == ".txt":
            stem = re.sub(r"(?i)\.txt$", "", stem)  # Windows hides the first, so people type another
        songs = self._names.beside(folder, stem)
        if songs:
            return songs, _LABEL_IN_SUFFIX.get(suffix)
        if suffix in _TIMED and (named := _LANGUAGE_IN_NAME.fullmatch(stem)):
            return self._names.beside(folder, named[1]), "lyrics"
        if suffix == ".txt":
            for pattern in _LABEL_IN_NAME:
                parts = pattern.fullmatch(stem)
                label = label_named(parts[2]) if parts else None
                if parts and label not in (None, *NAMING, "text") and (songs := self._names.beside(folder, parts[1])):
                    return songs, label
        return [], None

    def _text(self, path: Path) -> None:
        songs, label = self._owners(path)
        warn = self._findings.about(path)
        text = read_text(self._findings.stored(path), MAX_SIDECAR, warn)
        text = "\n".join(line.rstrip() for line in text.strip().split("\n"))
        if not text:
            self._findings.warn_of("These label files are empty: {}.", self._findings.name(path))
        rank = self._text_rank(path, label)
        is_lyrics = is_timed(text) or (self._tagged and is_lyric_sheet(text))
        own_label = label or ("lyrics" if is_lyrics else self._plain_text)
        fields = None
        if self._tagged and (is_tagged(text) or label in (None, "lyrics")):
            fields = fields_in(text, own_label, warn)
        labels = read_labels([(own_label, text)] if fields is None else fields, warn)
        verbatim = not self._tagged and is_tagged(text)
        for song in songs:
            self._label_sources.add(song, rank, self._findings.name(path), labels, verbatim=verbatim)

    def _text_rank(self, path: Path, label: str | None) -> Rank:
        if path.suffix.lower() not in _TIMED:
            return Rank.NAMED_TEXT if label else Rank.PLAIN_TEXT
        is_bare = self._names.beside(self._songs_folder(path), path.stem) or path.stem.lower().endswith("lyrics")
        return Rank.TIMED_TEXT if is_bare else Rank.TIMED_IN_A_LANGUAGE

    def _unmatched(self, path: Path) -> None:
        remedy = _UNSUPPORTED.get(path.suffix.lower())
        if remedy:
            if remedy == "CSV" or self.is_sidecar(path):
                raise Unreadable(f"this kind of file is not read; if it holds labels, save it as {remedy}")
            return
        try:  # a spreadsheet saves tab-separated text as .txt
            read_table(read_text(self._findings.stored(path), MAX_TABLE, lambda problem: None), lambda problem: None)
        except Unreadable:
            self._orphan(path)
        else:
            self._table(path)

    def _orphan(self, path: Path) -> None:
        message = "These files match no song, so they are not used as labels: {}; give each its song's name."
        self._findings.warn_of(message, self._findings.name(path))

    def _json(self, path: Path) -> Dataset | None:
        songs = self._owners(path)[0]
        value = read_json(path, MAX_TABLE, self._findings)
        dataset = as_dataset(value, path, self._findings)
        if dataset:
            return dataset
        if self._is_keyed_by_song(path, value) and not (songs and _holds_labels(value)):
            self._records(path, ((f"key {name[:200]!r}", _keyed_record(name, value[name])) for name in value))
        elif songs:
            self._song_json(path, value, songs)
        elif isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            self._records(path, ((f"entry {number}", list(row.items())) for number, row in enumerate(value, 1)))
        else:
            self._orphan(path)
        return None

    def _is_keyed_by_song(self, path: Path, value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        names_a_recording = any(name.strip().lower().endswith(SUFFIXES["songs"]) for name in value)
        return names_a_recording or any(self._names.meant(list(value), self._songs_folder(path)))

    def _song_json(self, path: Path, value: Any, songs: list[Path]) -> None:
        if is_segments(value):
            value = {"segments": value}
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, dict) and isinstance(value.get("metadata"), dict):  # as a song generator nests them
            value = value["metadata"] | value
        if not _holds_labels(value):
            raise Unreadable('it holds no labels; write them as {"caption": "...", "bpm": 120}')
        record = list(value.items())
        labels = read_labels(with_transcript_as_lyrics(record), self._findings.about(path))
        is_heard = is_transcript(record) and labels.keys() <= {"lyrics", "language", *NAMING}
        for song in songs:
            rank = Rank.TRANSCRIPT if is_heard else Rank.SONG_JSON
            self._label_sources.add(song, rank, self._findings.name(path), labels)

    def _table(self, path: Path) -> None:
        warn = self._findings.about(path)
        text = read_text(self._findings.stored(path), MAX_TABLE, warn)
        songs = self._owners(path)[0]
        if songs and len(text) < MAX_SIDECAR and is_label_track(text):
            labels = read_labels([("lyrics", text)], warn)
            for song in songs:
                self._label_sources.add(song, Rank.TRANSCRIPT, self._findings.name(path), labels)
            return
        rows = read_table(text, warn)
        self._records(path, ((f"line {number}", record) for number, record in rows))

    def _json_lines(self, path: Path) -> None:
        warn = self._findings.about(path)
        text = read_text(self._findings.stored(path), MAX_TABLE, warn)
        if text.lstrip().startswith("["):
            self._json(path)
            return
        lines = lines_of(text)

        def rows() -> Iterator[tuple[str, Record]]:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        row = parse_json(line, warn, number)
                        yield f"line {number}", list(row.items()) if isinstance(row, dict) else []
                except Unreadable as error:
                    warn(f"one line is not used, as {error}")

        self._records(path, rows())

    def _records(self, path: Path, records: Iterable[tuple[str, Record]]) -> None:
        rows = {}
        above = None
        for place, record in records:
            self._findings.check()
            if record and record == above:  # filled down, which costs a workbook next to no bytes
                continue
            above = record
            rows[place] = read_labels(with_transcript_as_lyrics(record), self._findings.about(path, place))
            if self._label_sources.corrects:
                rows[place] |= dict.fromkeys(_denied(record))
                if path.name != SHEET:
                    rows[place] = without_stored(rows[place])
        self.add_rows(path, rows)


def _holds_labels(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return any(label_named(name) not in (None, *NAMING) for name in value) or is_transcript(list(value.items()))


def _head(path: Path) -> str | None:
    """Its first rows, as far as their ASCII shows in any encoding. None if it can't be opened."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD).replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "\n")
    return None


def _keyed_record(name: str, value: Any) -> Record:
    fields = value.items() if isinstance(value, dict) else [("caption", value)]
    return [("file", name), *((field, inner) for field, inner in fields if label_named(field) not in NAMING)]


def _denied(record: Record) -> list[str]:
    """The labels that a row in LABELS says the song does not have."""
    named = (label_named(name) for name, cell in record if isinstance(cell, str) and cell.casefold() == NONE)
    return [label for label in named if label and label in SONG_LABELS]
