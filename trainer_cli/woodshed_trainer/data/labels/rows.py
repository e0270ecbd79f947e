"""A table's rows, each given to the song or the folder of songs that it names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.userfiles.labels.values import NAMING, Labels

from ..songs.findings import Findings
from .matching import Names, folded, located
from .sources import LabelSources, Rank
from .tags import read_title

MAX_SPREAD = 200_000  # rows about folders, each counted once for every song in its folder
# As in "01 Title", "1-01. Title", "A2 - Title" and "Artist - Album - 01 Title".
_NUMBERED = re.compile(r"(?:.+ - )??[(\[]?(?:\d{1,2}[-.]|[A-D])?\d{1,3}[\s._)\]–-]+(.+)")


def _loosely(title: str) -> str:
    """Without what a file's name can't hold or often lacks: case, punctuation, spaces and accents."""
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", title.casefold()))
    return "".join(letter for letter in letters if unicodedata.category(letter)[0] in "LMN") or title.strip()


def name_in(labels: Labels) -> str:
    return next((labels[column].strip() for column in NAMING if column in labels), "")


class Rows:
    def __init__(self, names: Names, label_sources: LabelSources, findings: Findings) -> None:
        self._names = names
        self._label_sources = label_sources
        self._findings = findings

    def add(self, table: Path, folder: Path, rows: Mapping[str, Labels]) -> None:
        """`rows` go by their places in the table. The names in them are relative to `folder`."""
        source = self._findings.name(table)
        spread = 0
        files = [labels.get("file", "") for labels in rows.values()]
        for (place, labels), by_file in zip(rows.items(), self._names.meant(files, folder), strict=True):
            self._findings.check()
            name = name_in(labels)
            songs = self._songs(labels, by_file, folder)
            folders = [] if songs else self._folders(name, folder)
            if len(songs) == 1:
                self._label_sources.add(songs[0], Rank.TABLE, f"{source}, {place}", labels)
            elif len(folders) == 1:
                spread += len(self._songs_in[folders[0]])
                if spread > MAX_SPREAD:
                    problem = f"its rows about folders label songs over the limit of {MAX_SPREAD:,} times"
                    argument = "labels" if self._label_sources.corrects else "data"
                    raise SettingsError(f"{table} can't be used: {problem}; give each folder one row.", argument)
                for song in self._songs_in[folders[0]]:
                    self._findings.check()
                    self._label_sources.add(song, Rank.FOLDER, f"{source}, {place}", labels, len(folders[0].parts))
            elif songs or folders:
                self._findings.ambiguous(table, place, name, songs or folders)
            else:
                message = "These rows match no song, so they are not used: {}; check the file names."
                self._findings.warn_of(message, f"{name[:200] or 'no name'} ({source}, {place})")
        if not rows:
            self._findings.about(table)("it has no usable row; fill it in or remove it")

    def _songs(self, labels: Labels, by_file: list[Path], folder: Path) -> list[Path]:
        name = name_in(labels)
        if name.endswith(("/", "\\")):
            return []
        if "file" in labels or "title" not in labels:
            return by_file
        titled = self._titled.get(_loosely(name), [])
        if folder != self._findings.root and folder in self._songs_in:  # an album's table speaks of that album
            titled = [song for song in titled if song.is_relative_to(folder)]
        return titled or self._names.meant([name], folder)[0]

    def _folders(self, name: str, folder: Path) -> list[Path]:
        """By its path from the table, or else by its ending, among the folders that the table speaks of."""
        if not name:
            return []
        top = folder if folder in self._songs_in else self._findings.root
        path = located(name, folder)
        if path in self._songs_in and (path.is_relative_to(top) or Path(name).is_absolute()):
            return [path]
        parts = [folded(part) for part in re.split(r"[\\/]", name) if part not in ("", ".", "..")]
        return [
            found
            for found in (self._named_folders.get(parts[-1], []) if parts else [])
            if found.is_relative_to(top) and [folded(part) for part in found.parts[-len(parts) :]] == parts
        ]

    @cached_property
    def _songs_in(self) -> dict[Path, list[Path]]:
        inside = defaultdict(list)
        for song in self._names.songs:
            for folder in song.parents:
                inside[folder].append(song)
        return inside

    @cached_property
    def _named_folders(self) -> dict[str, list[Path]]:
        named = defaultdict(list)
        for folder in self._songs_in:
            named[folded(folder.name)].append(folder)
        return named

    @cached_property
    def _titled(self) -> dict[str, list[Path]]:
        """This opens every song, so it waits for a table that goes by titles."""
        titled = defaultdict(list)
        for song in self._names.songs:
            self._findings.check()
            numbered = _NUMBERED.fullmatch(song.stem)
            titles = (song.stem, numbered and numbered[1], read_title(song))
            for title in {_loosely(title) for title in titles if title}:
                titled[title].append(song)
        return titled
