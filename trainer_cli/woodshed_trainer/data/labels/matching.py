"""Which songs a name in a label file means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def folded(name: str) -> str:
    """Equal for names that differ only in case, or in how macOS and others store accents."""
    return unicodedata.normalize("NFC", name).casefold()


def located(name: str, folder: Path) -> Path:
    """A path as a file in `folder` gives it, perhaps written on another system."""
    return Path(os.path.normpath(folder / name.strip().replace("\\", "/")))


class Names:
    """Look-ups that take the same time however many songs there are."""

    def __init__(self, songs: Iterable[Path]) -> None:
        self._songs = set(songs)
        self._beside: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._endings: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._folders = {folder for song in self._songs for folder in song.parents}
        for song in sorted(self._songs):
            folders = tuple(folded(part) for part in song.parent.parts)
            for name in (folded(song.name), folded(song.stem)):
                self._beside[song.parent, name].append(song)
                for start in range(len(folders) + 1):
                    self._endings[(*folders[start:], name)].append(song)

    def beside(self, folder: Path, name: str) -> list[Path]:
        """The songs in `folder` with this name, with or without their extension."""
        songs = self._beside.get((folder, folded(name)), [])
        return [song for song in songs if name in (song.name, song.stem)] or songs

    def meant(self, name: str, folder: Path) -> list[Path]:
        """The songs that a row of a file in `folder` may mean. More than one is an ambiguity."""
        path = located(name, folder)
        if found := self.beside(path.parent, path.name):
            return found
        parts = tuple(folded(part) for part in re.split(r"[\\/]", name.strip()) if part not in ("", ".", ".."))
        # An album's table speaks of that album, and one kept apart from the songs speaks of all.
        within = folder if folder in self._folders else Path(folder.anchor)
        moved = bool(re.match(r"[\\/]|[A-Za-z]:|\.\.", name.strip()))
        for start in range(len(parts)):
            songs = [song for song in self._endings.get(parts[start:], []) if song.is_relative_to(within)]
            if start and not moved:  # album/01.wav may be 01.wav here, but is not other/01.wav
                songs = [song for song in songs if len(song.parts) - len(within.parts) == len(parts) - start]
            if songs:
                return songs
        return []
