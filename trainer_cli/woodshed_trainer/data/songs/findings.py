"""The skipped files and the warnings of one scan."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from woodshed_schemas.messages import Message, changed, listed
from woodshed_schemas.protocol.items import Item, LabelFile, LeftOutBy, Skipped

_NAMED = 12  # warnings about one file; the rest are counted


def printable(text: str) -> str:
    """A file name that is not valid Unicode can't be written to JSON as it is."""
    return changed(text, lambda part: part.encode("utf-8", "backslashreplace").decode())


def _filled(message: str, names: str) -> str:
    """With `names` in place of its last `{}`."""
    parts = list(Message(message).parts)
    for index, part in reversed(list(enumerate(parts))):
        if isinstance(part, str) and "{}" in part:
            parts[index] = names.join(part.rsplit("{}", 1))
            break
    return Message(*parts)


class Findings:
    def __init__(self, root: Path, check: Callable[[], None]) -> None:
        self.root = root
        self.check = check
        self.skipped: dict[Path, Skipped] = {}
        self.unlisted: list[Path] = []  # songs that lie beside those of a playlist
        self.label_files: dict[str, LabelFile] = {}
        self.copies: dict[Path, Path] = {}  # of label files as they were when the run was queued
        self._warnings: dict[str, list[str]] = {}
        self._about: Counter[Path] = Counter()
        self._problems: dict[str, list[str]] = defaultdict(list)  # by a file's name, or a table's and its line

    def name(self, path: Path) -> str:
        """Relative to the data folder; a file outside it goes by its whole path."""
        return printable((path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix())

    def stored(self, path: Path) -> Path:
        """Where a label file's bytes are read from."""
        return self.copies.get(path, path)

    def skip(self, path: Path, reason: str, left_out_by: LeftOutBy | None = None, *, name: str = "") -> None:
        skipped = Skipped(
            path=name or printable(os.fspath(path)),
            name=name or self.name(path),
            reason=printable(reason),
            left_out_by=left_out_by,
        )
        self.skipped.setdefault(path, skipped)

    def warn(self, message: str, *names: str) -> None:
        """It is also a problem of each file in `names`."""
        self._warnings.setdefault(message, [])
        for name in names:
            self.add_problem(name, message)

    def add_problem(self, name: str, message: str) -> None:
        """One that is told with the file, and is no warning by itself."""
        self._problems[name].append(message)

    def problems(self, item: Item) -> list[str]:
        """What was said of the song, and of the files and rows that label it."""
        found = (message for name in (item.name, *item.sources.values()) for message in self._problems.get(name, ()))
        return [printable(message) for message in dict.fromkeys(found)]

    def warn_of(self, message: str, name: str, detail: str | None = None) -> None:
        """One warning for all the files that it is true of. They are listed at its last `{}`, each with its detail."""
        entry = f"{name} ({detail[:40]})" if detail else name
        self._warnings.setdefault(message, []).append(entry)
        self.add_problem(name, _filled(message, entry))

    def about(self, path: Path, place: str = "") -> Callable[[str], None]:
        """Warnings on one file. A fault that runs down a whole table doesn't bury all the others."""

        def warn(problem: str) -> None:
            source = f"{self.name(path)}{place and ', '}{place}"
            message = f"{source}: {problem}{'' if problem[-1] == '?' else '.'}"
            self.add_problem(source if place[-1:].isdigit() else self.name(path), message)
            self._about[path] += 1
            if self._about[path] <= _NAMED:
                self.warn(message)

        return warn

    def ambiguous(self, path: Path, place: str, name: str, songs: Sequence[Path]) -> None:
        choices = " or ".join(self.name(song) for song in songs[:3]) + (" or others" if len(songs) > 3 else "")
        self.about(path, place)(f"{name!r} may mean {choices}, so it is not used; write its folder and extension")

    @property
    def warnings(self) -> list[str]:
        said = [_filled(text, listed(names)) if names else text for text, names in self._warnings.items()]
        for path, count in self._about.items():
            if count > _NAMED:
                said.append(f"{self.name(path)} has {count - _NAMED:,} more such problems.")
        return [printable(message) for message in said]
