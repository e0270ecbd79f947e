"""A folder that the studio has opened: its songs as they stand, and the scans that find that out."""

import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Inspection, Item
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.userfiles.folders import media_in
from woodshed_schemas.userfiles.walking import walk

from ...jobs.edits import LabelEdits, is_mirrored
from ...jobs.records import digest, read_record, write_record
from ...jobs.tasks import Task, Tasks
from .form import checked_settings
from .limits import Absent, StudioLimits
from .scans import Scan, left_out, with_left_out

_RESCANNED = 200  # songs. A larger folder is not scanned again after each edit.

Ask = Callable[[Task, str, dict[str, Any], type[Inspection]], Inspection]


class Opened(BaseModel):
    data: Path
    model: str  # which says how its files are read
    suggested: dict[str, str] = {}  # settings for a new run, as they would be typed
    time: float = 0


class Catalogue:
    def __init__(self, opened: Opened, home: Path, limits: StudioLimits, tasks: Tasks, ask: Ask) -> None:
        self.opened = opened
        self.key = home.name
        self.data = opened.data
        self.name = opened.data.name or str(opened.data)
        self._edits = LabelEdits(limits.root)
        self.labels = self._edits.mirror_of(self.data)
        self._home = home
        self._limits = limits
        self._tasks = tasks
        self._ask = ask
        self._lock = threading.RLock()  # over the scan in memory
        self._scan: Scan | None = None

    @property
    def scan(self) -> Scan | None:
        """With every edit so far, whoever made it."""
        with self._lock:
            self._scan = self._scan or read_record(self._home / "scan.json", Scan)
            latest = self._edits.latest()
            if self._scan and self._scan.shown != latest:
                later = self._edits.since(self.data, self._scan.shown)
                self._scan.lay_over(later, str(self.labels))
                self._scan.shown = latest
                self._scan.is_behind |= bool(later)
            return self._scan

    @property
    def found(self) -> Inspection | None:
        scan = self.scan
        return scan.found if scan else None

    @property
    def is_large(self) -> bool:
        return self._scan is not None and len(self._scan.found.items) > _RESCANNED

    @property
    def scan_task(self) -> Task | None:
        return self._tasks.get(f"scan {self.key}")

    def item(self, name: str) -> Item:
        scan = self.scan
        if scan is None or name not in scan.by_name:
            raise Absent(f"The last scan of {self.data} found no {name}; go back to Songs.")
        return scan.by_name[name]

    def sources(self) -> dict[str, str]:
        """The settings with which a command sees the folder as the studio shows it."""
        return {"data": str(self.data)} | ({"labels": str(self.labels)} if self.labels.is_dir() else {})

    def fixed_sources(self) -> dict[str, str]:
        """The same for a run, which later edits must not reach."""
        labels = self._edits.labels_for(self.data)
        return {"data": str(self.data)} | ({"labels": str(labels)} if labels else {})

    def fingerprint(self) -> str:
        """Of the folder's own files."""
        return digest(_stamps(walk(self.data)))

    def settings(self) -> dict[str, Any]:
        """The folder and its model, once they are known to be within the limits."""
        checked = checked_settings(self._limits, {"data": str(self.data), "model": self.opened.model})
        return checked.model_dump(exclude_unset=True)

    def remember(self, **changes: Any) -> None:
        self.opened = self.opened.model_copy(update={**changes, "time": time.time()})
        write_record(self._home / "opened.json", self.opened)

    def save(self, records: Iterable[Mapping[str, object]], seen: int | None) -> int:
        latest = self._edits.save(self.data, records, seen)
        self.edited()
        return latest

    def edited(self) -> None:
        """An edit shows at once. A scan only adds what training makes of it, such as a warning."""
        if not self.is_large:
            self.rescan()

    def refresh(self) -> None:
        """Scan the folder, if any of its files or labels has changed."""
        self._tasks.start(f"scan {self.key}", f"Reading {self.name}", "scan", self._scan_if_changed)

    def rescan(self) -> None:
        """After a change, which a scan that is under way may have missed."""
        with self._lock:
            self._tasks.cancel(f"scan {self.key}")
            if self._scan:
                self._scan.labels = ""
            self.refresh()

    def updated_labels(self) -> tuple[Path | None, int]:
        """Its LABELS folder, and a change up to which that holds every edit."""
        self._edits.update(self.data)  # which may itself store a change that was made by hand
        latest = self._edits.latest()
        return self._edits.update(self.data), latest

    @contextmanager
    def reading_only(self, names: Sequence[str], mirror: Path | None) -> Iterator[Path]:
        """A LABELS folder for the moment, with which a command reads just these songs, however many they are."""
        self._home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._home) as folder:
            others = self._edits.song_names(self.data) - set(names)
            self._edits.copy_with_uses(mirror, Path(folder), dict.fromkeys(names, "yes") | dict.fromkeys(others, "no"))
            yield Path(folder)

    def _scan_if_changed(self, task: Task) -> None:
        values = self.settings()
        mirror, as_of = self.updated_labels()
        files = digest(values, self.fingerprint())
        label_files = list(walk(self.labels))
        every_label = digest(_stamps(label_files))
        unmirrored = digest(_stamps(path for path in label_files if not is_mirrored(path)))
        earlier = self.scan
        if earlier and (earlier.files, earlier.labels) == (files, unmirrored if self.is_large else every_label):
            return
        found = self._ask(task, "inspect", values | ({"labels": mirror} if mirror else {}), Inspection)
        edits = self._edits.since(self.data, 0)
        used = {item.name for item in found.items}
        with self._lock:
            unedited = dict(earlier.unedited) if earlier and earlier.files == files else {}
        unknown = {*left_out(found), *(used & edits.keys())} - unedited.keys()
        unedited |= self._read_unedited(task, values, sorted(unknown))
        for name in left_out(found):
            if name in unedited and not (name in edits and "use" in edits[name] and edits[name]["use"].text):
                unedited[name].use = "no"  # its own files say so, or its looks
        found = with_left_out(found, unedited)
        labels = unmirrored if len(found.items) > _RESCANNED else every_label
        scan = Scan(files=files, labels=labels, shown=as_of, found=found, unedited=unedited)
        unread = {name: {**edits[name]} for name in edits.keys() - used}
        for song in unread.values():
            song.pop("use", None)
        scan.lay_over(unread, str(self.labels))
        with self._lock:
            if not task.cancel.is_set():
                self._scan = scan
                write_record(self._home / "scan.json", scan)

    def _read_unedited(self, task: Task, values: dict[str, Any], names: list[str]) -> dict[str, Item]:
        if not names:
            return {}
        with self.reading_only(names, None) as labels:
            items = self._ask(task, "inspect", values | {"labels": labels}, Inspection).items
        return {item.name: item.model_copy(update={"use": None}) for item in items}


def _stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    stamps = []
    for path in files:
        with suppress(OSError):
            stat = path.stat()
            stamps.append((str(path), stat.st_size, stat.st_mtime_ns))
    return stamps


class Catalogues:
    """Every folder that was opened under this output root, by a key that an address can carry."""

    def __init__(self, limits: StudioLimits, folder: Path, tasks: Tasks, ask: Ask) -> None:
        self._limits = limits
        self._folder = folder
        self._tasks = tasks
        self._ask = ask
        self.edits = LabelEdits(limits.root)
        self._known: dict[str, Catalogue] = {}

    def open(self, path: str | Path) -> Catalogue:
        data = self._limits.inside(path, "path")
        if not data.is_dir():
            raise Absent(f"There is no folder at {path}; check the path.", "path")
        # Edits would lie among the songs, and the demo's tunes would be trained on.
        if self._limits.root.is_relative_to(data):
            remedy = "choose a folder inside it, or start the studio with another --output-root"
            raise SettingsError(f"{data} holds {self._limits.root}, where the studio writes; {remedy}.", "path")
        key = digest(data)
        catalogue = self._stored(key) or self._add(key, Opened(data=data, model=self._model_for(data)))
        catalogue.remember()
        return catalogue

    def get(self, key: str) -> Catalogue:
        catalogue = re.fullmatch(r"[0-9a-f]+", key) and self._stored(key)
        if not catalogue:
            raise Absent("The studio does not know that folder; choose it again.")
        self._limits.inside(catalogue.data)  # an earlier studio may have been allowed more
        return catalogue

    def recent(self) -> list[Catalogue]:
        """The latest first."""
        stored = filter(None, (self._stored(home.name) for home in self._folder.glob("*/")))
        present = [one for one in stored if self._limits.may_read(one.data) and os.path.isdir(one.data)]
        return sorted(present, key=lambda catalogue: -catalogue.opened.time)

    def named_or_latest(self, key: str) -> Catalogue | None:
        return self.get(key) if key else next(iter(self.recent()), None)

    def _stored(self, key: str) -> Catalogue | None:
        if key not in self._known and (opened := read_record(self._folder / key / "opened.json", Opened)):
            self._add(key, opened)
        return self._known.get(key)

    def _add(self, key: str, opened: Opened) -> Catalogue:
        catalogue = Catalogue(opened, self._folder / key, self._limits, self._tasks, self._ask)
        return self._known.setdefault(key, catalogue)

    def _model_for(self, data: Path) -> str:
        """The first that was offered and suits the folder, or else the command line's default."""
        self._limits.source(str(data), "path")
        likeliest = media_in(data)[:1]  # a Live Photo's film does not make songs of a folder of photos
        for model in self._limits.offered:
            with suppress(SettingsError):
                settings = resolve_settings({"data": data, "model": model}, self._limits.hub_files)
                if settings.medium in likeliest:
                    return settings.model
        return resolve_settings({"data": data}, self._limits.hub_files).model
