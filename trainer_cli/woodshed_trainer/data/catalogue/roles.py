"""What each file is to its song, going by its name, its folders and its length: the whole of it, or a part."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from woodshed_schemas.protocol.items import Item, Oddity

from .names import Name, folder_title, holds_stems, is_distinctive, is_reference, read_name, unnumbered, words
from .projects import Projects

_MOST_OF_ONE_INSTRUMENT = 6  # `bass 1` to `bass 20` are a pack of loops, and no song's stems


@dataclass
class File:
    item: Item
    folders: tuple[str, ...]  # below the data folder
    stem: str  # its name less the extension
    name: Name
    role: Oddity | None = None  # None for a whole song
    project: Path | None = None

    @property
    def seconds(self) -> float:
        return self.item.seconds or 0

    @property
    def folder_titles(self) -> list[str]:
        """The nearest first."""
        return [title for folder in reversed(self.folders) if (title := folder_title(folder))]

    @property
    def title(self) -> str:
        """`Fantasma/master.wav` has none of its own, and takes its folder's."""
        own = self.name.title if self.role is None else self.name.bare
        return own or next(iter(self.folder_titles), "")


def like_length(one: File, other: File) -> bool:
    """A master is trimmed of the silence and tails that its stems have."""
    return abs(one.seconds - other.seconds) <= 0.05 * max(one.seconds, other.seconds)


def shared_start(*paths: Sequence[str]) -> int:
    """How many folders these paths have in common."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def with_roles(items: Sequence[Item], root: Path) -> list[File]:
    files = _named(items, root)
    projects = Projects()
    for file in files:
        file.project = projects.holding(Path(file.item.path), len(file.folders) + 1)
        if file.project:
            file.role = "project"
        elif any(map(holds_stems, file.folders)) or "stem" in file.name.part:
            file.role = "stem"
        elif is_reference(file.folders, file.stem):
            file.role = "reference"
    for file in _loose_parts([file for file in files if file.role is None]):
        file.role = "channel" if file.name.is_side else "stem"
    return files


def _named(items: Sequence[Item], root: Path) -> list[File]:
    paths = [Path(item.path) for item in items]
    shared = shared_start(root.parts, *(path.parent.parts for path in paths))
    # In `01 loop` and `02 loop`, side by side, the number is all that tells them apart.
    spellings = defaultdict(set)
    for path in paths:
        spellings[path.parent, unnumbered(words(path.stem))].add(words(path.stem))
    files = []
    for item, path in zip(items, paths, strict=True):
        alike = spellings[path.parent, rest := unnumbered(words(path.stem))] - {rest}
        name = read_name(path.stem, keep_number=len(alike) > 1)
        files.append(File(item, path.parent.parts[shared:], path.stem, name))
    return files


def _loose_parts(files: Sequence[File]) -> list[File]:
    """`Night Piano` may be a title. It is a stem only where `Night` or `Night Drums` is as long."""
    by_title = defaultdict(list)
    for file in files:
        title = file.name.bare or next(iter(file.folder_titles), "")
        if title:
            by_title[title, () if is_distinctive(title) else file.folders].append(file)
    parts = []
    for alike in by_title.values():
        counts = Counter(file.name.part for file in alike)
        few = [file for file in alike if file.name.part and counts[file.name.part] <= _MOST_OF_ONE_INSTRUMENT]
        parts += [file for file in few if _is_part_of(file, alike)]
    return parts


def _is_part_of(file: File, alike: Sequence[File]) -> bool:
    others = [other.name for other in alike if other.name.part != file.name.part and like_length(file, other)]
    # Beside `Night Piano Drums` alone, `Night Piano` is the song.
    return any(not other.part.startswith(f"{file.name.part} ") or file.name.is_side for other in others)
