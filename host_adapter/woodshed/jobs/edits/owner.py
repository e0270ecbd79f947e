"""Saving, undoing and fixing label edits. Any number of threads and processes may do so on one output root."""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import new_folder, write_text
from woodshed_schemas.messages import counted
from woodshed_schemas.settings.names import nearest_name
from woodshed_schemas.userfiles.labels.sheet import LABEL_COLUMNS, SHEET, Sheet
from woodshed_schemas.userfiles.labels.values import label_named
from woodshed_schemas.userfiles.walking import walk

from .following import follow, song_id
from .mirror import SONG_SUFFIXES, Mirror, mirror_name, spelled
from .store import Cell, Change, Edit, Store

EDITABLE = {**LABEL_COLUMNS, "lyrics": "Lyrics"}  # each label's title
_USES = "~~uses.csv"  # its name sorts last, so it outranks the other tables
_OF_USER = ".own"
_MIRRORED_AT_ONCE = 500  # edited songs. With more, a save leaves the LABELS folder to the next `update`.


class StaleEdit(SettingsError):
    """A save from a copy that another change has outdated. With `seen=latest` it would be accepted."""

    def __init__(self, message: str, latest: int) -> None:
        super().__init__(message, "labels")
        self.latest = latest


def _folder_of(data: Path) -> Path:
    """The songs of a playlist are named from the folder that holds it."""
    real = Path(os.path.realpath(data))
    return real.parent if real.is_file() else real


def _checked(folder: Path, record: Mapping[str, object]) -> tuple[Path, dict[str, str]]:
    """The song that a record names, and the text of each label."""
    texts = {}
    for field, given in record.items():
        label = label_named(field)
        if label in EDITABLE:
            try:
                texts[label] = spelled(label, given)
            except ValueError as error:
                raise SettingsError(f"The {EDITABLE[label]} was not saved: {error}.", "labels") from None
        elif field != "file":
            close = nearest_name(field, ["file", *EDITABLE])
            remedy = f"did you mean {close}?" if close else f"choose from {', '.join(EDITABLE)}."
            raise SettingsError(f"{field[:40]!r} is not a label; {remedy}", "labels")
    name = record.get("file")
    if not isinstance(name, str) or not name or "\0" in name:
        raise SettingsError("Each record needs a `file`, which is a song's name within the folder.", "labels")
    path = Path(os.path.normpath(folder / name))
    if not (path.is_relative_to(folder) and os.path.isfile(path)):
        raise SettingsError(f"There is no song {name[:200]} in {folder}, so nothing was saved.", "labels")
    return path, texts


def _title(edited: Mapping[Path, Mapping[str, str]]) -> str:
    labels = [title for label, title in EDITABLE.items() if any(label in texts for texts in edited.values())]
    songs = next(iter(edited)).name if len(edited) == 1 else counted(len(edited), "song")
    return f"{', '.join(labels)} of {songs}"


class LabelEdits:
    def __init__(self, output_root: Path) -> None:
        self._root = Path(os.path.realpath(output_root))
        self.home = self._root / "labels"
        self.copies = self.home / "fixed"  # that runs train on
        self._file = self.home / "edits.sqlite"

    def save(self, data: Path, records: Iterable[Mapping[str, object]], seen: int | None = None) -> int:
        """Save all of the records or none, as one change. Returns the id of the latest change.

        A record has `file`, a song's name within `data`, and any labels. A blank takes an edit back, and `none`
        says that the song has no such label. `seen` is the latest change that the caller knew of: a label that has
        changed since is not written over.
        """
        folder = _folder_of(data)
        edited: dict[Path, dict[str, str]] = {}
        for record in records:
            path, texts = _checked(folder, record)
            edited.setdefault(path, {}).update(texts)
        with self._changing(folder) as store:
            mirror = Mirror(store, self._root, folder)
            cells: dict[Cell, str] = {}
            for path, texts in edited.items():
                mirror.check_writable(path.parent.relative_to(folder))
                song = song_id(store, folder, path)
                for label, text in texts.items():
                    now = store.history(song, label)[-1]
                    if seen is not None and now.change > seen and now.text != text:
                        problem = f"{_title({path: {label: text}})} was changed elsewhere to {now.text[:80]!r}"
                        raise StaleEdit(f"{problem}, so this was not saved.", store.latest())
                    cells[song, label] = text
            store.record(_title(edited), cells)
            return store.latest()

    def undo(self, data: Path, change: int) -> None:
        """Put back what a change replaced, except where a later one has replaced it in turn. This is a change too."""
        with self._changing(_folder_of(data)) as store:
            before = {}
            for cell in store.cells_of(change):
                history = store.history(*cell)
                index = [edit.change for edit in history].index(change)
                if history[-1].text == history[index].text:
                    before[cell] = history[index - 1].text
            if not before:
                raise SettingsError("All of that has been changed again since; undo the later change first.")
            title = store.title_of(change)
            opposite = title.removeprefix("Undo: ") if title.startswith("Undo: ") else f"Undo: {title}"
            store.record(opposite, before, undoes=change)

    def labels_for(self, data: Path) -> Path | None:
        """The `labels` for a run on this folder: a copy of its edits as they are now, which never changes."""
        mirror = self.update(data)
        if mirror is None:
            return None
        with self._writing():
            files = [path for path in walk(mirror) if path.is_file()]
            digest = hashlib.sha256()
            for file in files:
                digest.update(os.fsencode(file.relative_to(mirror)) + b"\0")
                digest.update(hashlib.sha256(self._contents(file)).digest())
            fixed = self.copies / f"{mirror.name}-{digest.hexdigest()[:12]}"
            if not fixed.is_dir():
                fixed.parent.mkdir(exist_ok=True)
                with new_folder(fixed) as scratch:
                    self.copy_with_uses(mirror, scratch, {})
        return fixed

    def song_names(self, data: Path) -> set[str]:
        return {path.relative_to(data).as_posix() for path in walk(data) if path.suffix.lower() in SONG_SUFFIXES}

    def place_for_copy(self, name: str, *, of_edits: bool) -> Path:
        """Where a run's copy of a LABELS folder may be made. That of a folder which the user keeps stays the user's."""
        with self._writing():
            self.copies.mkdir(exist_ok=True)
        return self.copies / (name if of_edits else name + _OF_USER)

    def copy_with_uses(self, labels: Path | None, copy: Path, uses: Mapping[str, str]) -> None:
        """Copy a LABELS folder, and give these songs a `use` there that outranks all else."""
        for file in filter(os.path.isfile, walk(labels)) if labels else ():
            self._copy(file, copy / os.path.relpath(file, labels))
        if uses:
            sheet = Sheet((copy / _USES).read_text("utf-8") if (copy / _USES).is_file() else "File,Use")
            for name, use in uses.items():
                sheet.set(name, "use", use)
            write_text(copy / _USES, sheet.as_text())

    def gave(self, labels: Path) -> bool:
        """Whether this `labels` value is one of the owner's, and not a folder that the user keeps."""
        return labels.is_relative_to(self.home) and not labels.name.endswith(_OF_USER)

    def mirror_of(self, data: Path) -> Path:
        """Where the folder's edits lie as a LABELS folder that may be changed by hand, once it has any."""
        return self.home / mirror_name(_folder_of(data))

    def update(self, data: Path) -> Path | None:
        """Take in changes by hand, follow renamed songs and write the mirror. Returns it, if there are edits."""
        if not self.home.is_dir():
            return None
        folder = _folder_of(data)
        with self._writing() as store:
            for other in self._related(store, folder):
                with suppress(SettingsError):  # a damaged sheet is named when its own folder is used
                    Mirror(store, self._root, other).take_in()
            follow(store, folder)
            mirror = Mirror(store, self._root, folder)
            mirror.update()
        return mirror.folder if mirror.folder.is_dir() else None

    def latest(self) -> int:
        with self._reading() as store:
            return store.latest()

    def since(self, data: Path, change: int) -> dict[str, dict[str, Edit]]:
        """The edits that are later than a change, by song and label."""
        folder = _folder_of(data)
        with self._reading() as store:
            found = store.edits_since(change, folder)
        return {path.relative_to(folder).as_posix(): edits for path, edits in found.items()}

    def of(self, data: Path, names: Sequence[str]) -> dict[str, dict[str, Edit]]:
        """These songs' edits, by song and label."""
        folder = _folder_of(data)
        with self._reading() as store:
            songs = {name: store.song_at(folder / name) for name in names}
            return {name: store.edits_of(song.id) if song else {} for name, song in songs.items()}

    def changes(self, place: Path, most: int) -> list[Change]:
        """Those to a song, or to the songs in a folder. The latest is first."""
        with self._reading() as store:
            return store.changes(place, most)

    def _related(self, store: Store, folder: Path) -> list[Path]:
        """The other folders whose mirrors may speak of this one's songs: those above, below, or since renamed."""
        known = store.mirrored_folders()
        related = [
            other
            for other in known
            if other.is_relative_to(folder) or folder.is_relative_to(other) or not other.is_dir()
        ]
        # An earlier release kept a mirror and nothing else, and only its name says which folder it is of.
        unknown = {path.name for path in self.home.glob("*-??????")} - set(map(mirror_name, known))
        if unknown:
            around = [*folder.parents, *(Path(parent) for parent, _, _ in os.walk(folder))]
            related += [other for other in around if mirror_name(other) in unknown]
        return [other for other in related if other != folder]

    def _is_own(self, file: Path) -> bool:
        return Path(os.path.realpath(file)).is_relative_to(self._root)

    def _contents(self, file: Path) -> bytes:
        return file.read_bytes() if self._is_own(file) else os.fsencode(os.path.realpath(file))

    def _copy(self, file: Path, copy: Path) -> None:
        """A link out of the root stays a link, so that the trainer judges whether it may be read."""
        copy.parent.mkdir(parents=True, exist_ok=True)
        if self._is_own(file):
            shutil.copyfile(file, copy)
        else:
            copy.symlink_to(os.path.realpath(file))

    @contextmanager
    def _changing(self, folder: Path) -> Iterator[Store]:
        """The store alone holds a change safely, so a sheet that is damaged or locked does not stop one."""
        with self._writing() as store:
            Mirror(store, self._root, folder).check_writable(SHEET)
            is_small = len(store.songs_in(folder, _MIRRORED_AT_ONCE + 1)) <= _MIRRORED_AT_ONCE
            if is_small:
                with suppress(SettingsError):
                    Mirror(store, self._root, folder).take_in()
            yield store
            if is_small:
                with suppress(SettingsError):
                    Mirror(store, self._root, folder).update()

    @contextmanager
    def _writing(self) -> Iterator[Store]:
        if not (self._is_own(self._file) and self._is_own(self.copies)):
            raise SettingsError(f"{self.home} leads outside {self._root} by a link; remove that link.")
        self.home.mkdir(parents=True, exist_ok=True)
        with FileLock(self.home / ".lock"), self._opened(self._file) as store:
            yield store

    @contextmanager
    def _reading(self) -> Iterator[Store]:
        with self._opened(self._file if self._file.is_file() else None) as store:
            yield store

    @contextmanager
    def _opened(self, file: Path | None) -> Iterator[Store]:
        try:
            with closing(Store(file)) as store:
                yield store
        except sqlite3.Error as error:
            remedy = "free some space, or if it is damaged move it away, and the edits are read from the sheets again"
            raise WoodshedError(f"{self._file} can't be used ({error}); {remedy}.") from None
