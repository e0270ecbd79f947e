"""A folder that the studio has opened: where its edits go, and its latest scan."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Inspection, Item
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.userfiles.walking import walk

from ...jobs.commands import hub_files
from ...jobs.records import digest, read_record, write_record
from ...jobs.tasks import Task, Tasks
from .form import checked_settings
from .limits import Absent, StudioLimits

Ask = Callable[[Task, str, dict[str, Any], type[Inspection]], Inspection]


class Opened(BaseModel):
    data: Path
    model: str  # which says how its files are read
    suggested: dict[str, str] = {}  # settings for a new run, as they would be typed
    time: float = 0


class Scan(BaseModel):
    fingerprint: str  # of the files that it read
    found: Inspection


class Catalogue:
    def __init__(self, opened: Opened, home: Path, limits: StudioLimits, tasks: Tasks, ask: Ask) -> None:
        self.opened = opened
        self.key = home.name
        self.data = opened.data
        self.name = opened.data.name or str(opened.data)
        plain_name = re.sub(r"[^\w-]+", "-", self.name)[:40]
        self.labels = limits.root / "labels" / f"{plain_name}-{self.key[:6]}"
        self._home = home
        self._limits = limits
        self._tasks = tasks
        self._ask = ask
        self._lock = threading.RLock()  # over the labels on disk and the scan in memory
        self._scan: Scan | None = None

    @property
    def found(self) -> Inspection | None:
        """Its items include those that a `use` label or their looks leave out, so that they can be put back."""
        with self._lock:
            self._scan = self._scan or read_record(self._home / "scan.json", Scan)
            return self._scan.found if self._scan else None

    @property
    def scan_task(self) -> Task | None:
        return self._tasks.get(f"scan {self.key}")

    def item(self, name: str) -> Item:
        if self.found:
            for item in self.found.items:
                if item.name == name:
                    return item
        raise Absent(f"The last scan of {self.data} found no {name}; go back to Songs.")

    def with_stems_of(self, items: Sequence[Item]) -> list[Item]:
        """These, and any that the same label files would be read for, as song.lrc is for song.wav and song.mp3."""
        stems = {_stem(item) for item in items}
        return [item for item in (self.found.items if self.found else ()) if _stem(item) in stems]

    def sources(self) -> dict[str, str]:
        """The settings with which a command sees the folder as the studio shows it."""
        return {"data": str(self.data)} | ({"labels": str(self.labels)} if self.labels.is_dir() else {})

    def settings(self) -> dict[str, Any]:
        """Those, with its model, once they are known to be within the limits."""
        checked = checked_settings(self._limits, {**self.sources(), "model": self.opened.model})
        return checked.model_dump(exclude_unset=True)

    def remember(self, **changes: Any) -> None:
        self.opened = self.opened.model_copy(update={**changes, "time": time.time()})
        write_record(self._home / "opened.json", self.opened)

    def refresh(self) -> None:
        """Scan the folder, if any of its files or labels has changed."""
        self._tasks.start(f"scan {self.key}", f"Reading {self.name}", "scan", self._scan_if_changed)

    def rescan(self) -> None:
        """After a change, which a scan that is under way may have missed."""
        with self._lock:
            self._tasks.cancel(f"scan {self.key}")
            if self._scan:
                self._scan.fingerprint = ""
            self.refresh()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """For changing how the folder reads. No other change, and no scan's result, comes in between."""
        with self._lock:
            try:
                yield
            finally:
                self.rescan()

    def _scan_if_changed(self, task: Task) -> None:
        values = self.settings()
        fingerprint = digest(values, _stamps(self.data), _stamps(self.labels))
        if self.found and self._scan and self._scan.fingerprint == fingerprint:
            return
        scan = Scan(fingerprint=fingerprint, found=_with_left_out(self._ask(task, "inspect", values, Inspection)))
        with self._lock:
            if not task.cancel.is_set():
                self._scan = scan
                write_record(self._home / "scan.json", scan)


def _stem(item: Item) -> str:
    return item.name.rpartition(".")[0].casefold()


def _stamps(folder: Path) -> list[tuple[str, int, int]]:
    stamps = []
    for path in walk(folder):
        with suppress(OSError):
            stat = path.stat()
            stamps.append((str(path), stat.st_size, stat.st_mtime_ns))
    return stamps


def _with_left_out(found: Inspection) -> Inspection:
    items = list(found.items)
    unusable = []
    for skipped in found.skipped:
        if skipped.left_out_by in ("use", "looks"):
            problems = [f"Left out, since {skipped.reason}."] if skipped.left_out_by == "looks" else []
            items.append(Item(path=skipped.path, name=skipped.name, digest="", group="", use="no", problems=problems))
        else:
            unusable.append(skipped)
    return found.model_copy(update={"items": sorted(items, key=lambda item: item.name), "skipped": unusable})


class Catalogues:
    """Every folder that was opened under this output root, by a key that an address can carry."""

    def __init__(self, limits: StudioLimits, folder: Path, tasks: Tasks, ask: Ask) -> None:
        self._limits = limits
        self._folder = folder
        self._tasks = tasks
        self._ask = ask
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

    def edits_of(self, data: Path) -> str | None:
        """The LABELS folder of a data folder, if it has been edited here."""
        catalogue = self._stored(digest(self._limits.inside(data)))
        return catalogue.sources().get("labels") if catalogue else None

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
        for model in self._limits.offered:
            with suppress(SettingsError):
                return resolve_settings({"data": data, "model": model}, hub_files).model
        return resolve_settings({"data": data}, hub_files).model
