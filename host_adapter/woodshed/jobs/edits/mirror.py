"""One folder's edits as an ordinary LABELS folder, which its owner may change by hand as well.

Each row of the sheet bears a mark of the change as of which it was written. So a spreadsheet that was open for an
hour brings in only the cells that were typed into it, and does not undo the hour's other edits.
"""

import hashlib
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import remove_file, write_text
from woodshed_schemas.userfiles.formats import ENCODED_SUFFIXES, read_suffixes
from woodshed_schemas.userfiles.labels.sheet import (
    LABEL_COLUMNS,
    NONE,
    SHEET,
    Sheet,
    SheetSavedMeanwhile,
    as_cell,
    editing,
    read_sheet,
)
from woodshed_schemas.userfiles.labels.text import Unreadable, plain, read_text
from woodshed_schemas.userfiles.labels.values import parse_label
from woodshed_schemas.userfiles.lyrics.lrc import is_lrc
from woodshed_schemas.userfiles.walking import walk

from .following import song_id
from .store import Cell, Store

LATER_EDITS = "~later-edits.csv"  # its name sorts last, so it outranks the other tables
_TIMED = ".lrc"
_UNTIMED = ".lyrics.txt"
_TABLES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".json", ".jsonl")
SONG_SUFFIXES = (*read_suffixes("songs"), *ENCODED_SUFFIXES)
_MARK = "edit"
_MAX_LYRICS_BYTES = 2**20
_BY_HAND = "Changes made in the folder of labels"


def mirror_name(data: Path) -> str:
    plain_name = re.sub(r"[^\w-]+", "-", data.name or str(data))[:40]
    code = hashlib.sha256(ascii((data,)).encode()).hexdigest()[:6]
    return f"{plain_name}-{code}"


def is_mirrored(file: Path) -> bool:
    """Whether a file of a mirror is one that the edits are written to."""
    return file.name in (SHEET, LATER_EDITS) or file.name.endswith((_TIMED, _UNTIMED))


def spelled(label: str, given: object) -> str:
    """As it is stored. Raises a ValueError that gives the remedy."""
    if isinstance(given, str) and given.strip().casefold() == NONE and label != "use":
        return NONE
    value = parse_label(label, given)
    denies = value is None and isinstance(given, str) and given.strip() and label != "use"  # as "n/a" does
    return NONE if denies else as_cell(value)


def _crc(name: str) -> str:
    return f"{zlib.crc32(plain(name).encode()):08x}"


def _quietly(problem: str) -> None:
    """A scan gives the warnings about label files."""


class Mirror:
    def __init__(self, store: Store, root: Path, data: Path) -> None:
        self.folder = root / "labels" / mirror_name(data)
        self._store = store
        self._root = root
        self._data = data
        self._is_known = data in store.mirrored_folders()

    def check_writable(self, name: str | Path) -> None:
        if not self._is_own(self.folder / name):
            raise SettingsError(f"{self.folder / name} leads outside {self._root} by a link; remove that link.")

    def take_in(self) -> None:
        """Store what was changed by hand."""
        self.check_writable(SHEET)
        self._take_in(read_sheet(self.folder, _quietly))

    def update(self) -> None:
        """Store what was changed by hand, and then write all edits."""
        self.check_writable(SHEET)
        while True:
            with suppress(SheetSavedMeanwhile):
                with editing(self.folder, _quietly) as sheet:
                    taken_files = self._take_in(sheet)
                    songs = self._present_songs()
                    self._fill(sheet, songs)
                break
        self._write_lyrics(songs, taken_files)
        self._write_later_edits(songs)
        if self.folder.is_dir() and not self._is_known:
            self._store.add_mirror(self._data)

    def _is_own(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._root)

    def _present_songs(self) -> dict[str, int]:
        """By name. The row of a song that is gone would be read for another whose name ends the same."""
        songs = self._store.songs_in(self._data)
        return {
            song.path.relative_to(self._data).as_posix(): song.id
            for song in songs
            if song.path and os.path.exists(song.path)
        }

    def _take_in(self, sheet: Sheet) -> list[Path]:
        """Returns the lyrics files whose text is now stored."""
        lyrics, files = self._changed_lyrics()
        self._store.record(_BY_HAND, self._changed_cells(sheet) | lyrics)
        return files

    def _written_as(self, sheet: Sheet, name: str) -> tuple[int, int] | None:
        """The song that a row was written for, and as of which change. A row that was copied has another's mark."""
        respaced = name.replace("\N{NO-BREAK SPACE}", " ")  # which a copy through a web page leaves
        mark = re.fullmatch(rf"(\d{{1,18}})\.(\d{{1,18}})\.({_crc(name)}|{_crc(respaced)})", sheet.mark(name, _MARK))
        return (int(mark[1]), int(mark[2])) if mark and self._is_known else None

    def _names_a_song(self, name: str) -> bool:
        """Other rows, such as a folder's, stay as they are. An earlier release left rows of songs that are gone."""
        if os.path.isabs(name) or ".." in Path(name).parts or not name.lower().endswith(SONG_SUFFIXES):
            return False
        return not self._is_known or os.path.isfile(self._data / name)

    def _changed_cells(self, sheet: Sheet) -> dict[Cell, str]:
        changed = {}
        for name in sheet.names():
            written = self._written_as(sheet, name)
            cells = {label: self._typed(sheet, name, label) for label in LABEL_COLUMNS}
            if not (written or (any(cells.values()) and self._names_a_song(name))):
                continue
            song, as_of = written or (song_id(self._store, self._data, self._data / name), 0)
            edits = self._store.edits_of(song)
            for label, text in cells.items():
                is_current = text == (edits[label].text if label in edits else "")
                if not is_current and self._is_new(song, label, text, as_of):
                    changed[song, label] = text
        return changed

    def _is_new(self, song: int, label: str, text: str, as_of: int) -> bool:
        """Not if the label said so at that change or at any since, for then the file is only behind."""
        history = self._store.history(song, label)
        start = max(index for index, edit in enumerate(history) if edit.change <= as_of)
        return all(edit.text != text for edit in history[start:])

    def _typed(self, sheet: Sheet, name: str, label: str) -> str:
        text = sheet.get(name, label)
        if not text or sheet.is_copy(name, label):
            return ""
        try:
            return spelled(label, text) if parse_label(label, text) is not None or text.casefold() == NONE else ""
        except ValueError:  # it is kept, so that a scan can say what is wrong with it
            return text

    def _fill(self, sheet: Sheet, songs: dict[str, int]) -> None:
        present = set(map(plain, songs))
        for name in sheet.names():
            is_ours = self._written_as(sheet, name) or self._names_a_song(name)
            if is_ours and name not in present and not os.path.isfile(self._data / name):
                sheet.clear(name)
        for name, song in songs.items():
            edits = self._store.edits_of(song)
            texts = {label: edits[label].text if label in edits else "" for label in LABEL_COLUMNS}
            if name not in sheet and not any(texts.values()):
                continue
            sheet.add(name)
            for label, text in texts.items():
                if self._typed(sheet, name, label) != text:
                    sheet.set(name, label, text)
                sheet.mark_as_stored(name, label)
            as_of = max((edit.change for edit in edits.values()), default=0)
            sheet.set_mark(name, _MARK, f"{song}.{as_of}.{_crc(name)}")

    def _changed_lyrics(self) -> tuple[dict[Cell, str], list[Path]]:
        if not self.folder.is_dir():
            return {}, []
        written = self._store.lyrics_files(self._data)
        files = [path for path in walk(self.folder) if path.name.endswith((_TIMED, _UNTIMED)) and self._is_own(path)]
        names = [path.relative_to(self.folder) for path in files]
        deleted = [written[name] for name in written.keys() - set(names)]
        changed = {(song, "lyrics"): "" for song, as_of in deleted if self._is_new(song, "lyrics", "", as_of)}
        taken = []
        # As a scan reads them, timed lyrics outrank the others. A song's whole name outranks its stem.
        for name in sorted(names, key=lambda name: (name.suffix == _TIMED, len(name.name))):
            try:
                text = read_text(self.folder / name, _MAX_LYRICS_BYTES, _quietly).strip()
            except Unreadable:
                continue
            if name in written:
                song, as_of = written[name]
                songs = [song]
            else:
                songs = [song_id(self._store, self._data, path) for path in self._songs_named(name)]
                as_of = 0
            changed |= {(song, "lyrics"): text for song in songs if self._is_new(song, "lyrics", text, as_of)}
            if songs:
                taken.append(name)
        return changed, taken

    def _songs_named(self, lyrics_file: Path) -> list[Path]:
        name = lyrics_file.name.removesuffix(_TIMED).removesuffix(_UNTIMED)
        folder = self._data / lyrics_file.parent
        beside = sorted(folder.iterdir()) if folder.is_dir() else []
        return [path for path in beside if name in (path.name, path.stem) and path.suffix.lower() in SONG_SUFFIXES]

    def _write_lyrics(self, songs: dict[str, int], taken_files: list[Path]) -> None:
        """Under each song's whole name, so that song.wav and song.flac never share a file."""
        wanted = {}
        texts = {}
        for name, song in songs.items():
            text, change = self._store.history(song, "lyrics")[-1]
            if text:
                file = Path(name + (_TIMED if is_lrc(text) else _UNTIMED))
                wanted[file] = (song, change)
                texts[file] = text
        written = self._store.lyrics_files(self._data)
        outdated = set(taken_files) - wanted.keys()
        fresh = [file for file in wanted if written.get(file) != wanted[file] or not (self.folder / file).exists()]
        if not (outdated or fresh or written.keys() - wanted.keys()):
            return
        # A file that is not noted counts as an edit only if its text is new, so a kill in between does no harm.
        self._store.note_lyrics_files(self._data, [(file, wanted[file]) for file in wanted.keys() - set(fresh)])
        for file in fresh:
            self.check_writable(file)
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
            write_text(self.folder / file, texts[file] + "\n")
        for file in outdated:
            remove_file(self.folder / file)
        self._store.note_lyrics_files(self._data, wanted.items())

    def _write_later_edits(self, songs: dict[str, int]) -> None:
        """A table that was saved from the sheet, as labels.xlsx, outranks it, and would hide the edits made since."""
        tables = [path for path in self.folder.glob("[!.~]*") if path.suffix.lower() in _TABLES and path.name != SHEET]
        later = Sheet()
        if tables:
            saved_as_of = self._store.latest(before=max(path.lstat().st_mtime for path in tables))
            for name, song in songs.items():
                for label, edit in self._store.edits_of(song).items():
                    if label in LABEL_COLUMNS and edit.text and edit.change > saved_as_of:
                        later.set(name, label, edit.text)
        if later.changed:
            write_text(self.folder / LATER_EDITS, later.as_text())
        else:
            remove_file(self.folder / LATER_EDITS)
