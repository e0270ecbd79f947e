"""Which songs a name in a label file means."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

_DEEPEST = 8  # parts of a path that are compared


def folded(name: str) -> str:
    """Equal for names that differ only in case, in no-break spaces, or in how macOS and others store accents."""
    return re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", name)).casefold()


def located(name: str, folder: Path) -> Path:
    """A path as a file in `folder` gives it, perhaps written on another system."""
    return Path(os.path.normpath(folder / name.strip().replace("\\", "/")))


class Names:
    """Look-ups that take the same time however many songs there are."""

    def __init__(self, songs: Iterable[Path]) -> None:
        self.songs = sorted(set(songs))
        self._beside: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._endings: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._folders = {folder for song in self.songs for folder in song.parents}
        for song in self.songs:
            folders = tuple(folded(part) for part in song.parent.parts)
            for name in (folded(song.name), folded(song.stem)):
                self._beside[song.parent, name].append(song)
                for start in range(max(0, len(folders) + 1 - _DEEPEST), len(folders) + 1):
                    self._endings[(*folders[start:], name)].append(song)

    def beside(self, folder: Path, name: str) -> list[Path]:
        """The songs in `folder` with this name, with or without their extension."""
        songs = self._beside.get((folder, folded(name)), [])
        return [song for song in songs if name in (song.name, song.stem)] or songs

    def meant(self, names: Sequence[str], folder: Path) -> list[list[Path]]:
        """The songs that each name in a file in `folder` may mean. More than one is an ambiguity.

        A path from elsewhere is matched by its ending, but never takes a song that another names more fully.
        """
        by_name = {name: self._match(name, folder) for name in set(names)}
        matches = [by_name[name] for name in names]
        best: dict[Path, float] = {}
        for songs, fit in matches:
            if len(songs) == 1:
                best[songs[0]] = max(fit, best.get(songs[0], 0))
        return [songs if len(songs) != 1 or fit == best[songs[0]] else [] for songs, fit in matches]

    def _match(self, name: str, folder: Path) -> tuple[list[Path], float]:
        """The songs, and how many parts of the name fit them: infinitely many if all do."""
        path = located(name, folder)
        if name and (found := self.beside(path.parent, path.name)):
            return found, math.inf
        parts = tuple(folded(part) for part in re.split(r"[\\/]", name.strip()) if part not in ("", ".", ".."))
        # An album's table speaks of that album, and one kept apart from the songs speaks of all.
        within = folder.parts if folder in self._folders else ()
        moved = bool(re.match(r"[\\/]|[A-Za-z]:|\.\.", name.strip()))
        for start in range(max(0, len(parts) - _DEEPEST), len(parts)):
            songs = [song for song in self._endings.get(parts[start:], []) if song.parts[: len(within)] == within]
            if start and not moved:  # album/01.wav may be 01.wav here, but is not other/01.wav
                songs = [song for song in songs if len(song.parts) - len(within) == len(parts) - start]
            if songs:
                return songs, len(parts) - start if start else math.inf
        return [], 0
