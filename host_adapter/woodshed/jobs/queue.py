"""The jobs under one output root. All their state is on disk, so any server, or several at once, can take them up."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import woodshed
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.messages import setting
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder, Status
from woodshed_schemas.runs.remedies import ResumeRefused
from woodshed_schemas.runs.resolve import check_output
from woodshed_schemas.settings import FAMILIES, Settings, validated
from woodshed_schemas.settings.changes import in_place_values

from .edits import LabelEdits
from .limits import Limits
from .options import options_of
from .overview import describe, find_runs, is_run
from .queue_file import Entries, QueuedJob, last_change, locked_queue, queue_warnings, read_queue
from .snapshot import FilesChanged, Snapshots
from .status import status as true_status

_LOOK_SECONDS = 1.0  # between looks at the queue


class Ahead(NamedTuple):
    name: str
    is_paused: bool


class JobQueue:
    def __init__(
        self, limits: Limits, max_jobs: int, python: str | None, busy: Callable[[], bool] = lambda: False
    ) -> None:
        """No job is launched while `busy` says that other work has the machine."""
        self.limits = limits
        self.root = limits.root
        self.max_jobs = max_jobs
        self.python = python
        self._busy = busy
        self._live: list[str] = []
        self._ended: dict[str, tuple[object, dict[str, Any]]] = {}  # each run's stamps, and its status as of them
        self._edits = LabelEdits(self.root)
        self._snapshots = Snapshots(self._edits, limits.may_read)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._advance_until_closed, name="woodshed-queue", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def start(self, job_id: str, settings: Settings) -> None:
        with locked_queue(self.root) as queue:
            self.check_name(job_id)
            self._enqueue(queue, job_id, QueuedJob(settings=settings.model_dump(mode="json", exclude_unset=True)))

    def check_name(self, job_id: str) -> None:
        """For a new run."""
        if job_id.partition("/")[0].casefold() == self._edits.home.name:
            raise SettingsError(f"{self._edits.home} holds the label edits; change " + setting("out") + ".", "out")
        check_output(self.root / job_id, self.root)
        for other, entry in read_queue(self.root).items():
            overlaps = f"{other}/".startswith(f"{job_id}/") or job_id.startswith(f"{other}/")
            if overlaps and entry.state in ("queued", "paused"):
                raise SettingsError(
                    f"The job {other} is already waiting under that name; change " + setting("out") + ".", "out"
                )

    def ahead(self) -> Ahead | None:
        """The run that another would have to wait for."""
        live = self._live_ids()
        if len(live) < self.max_jobs:
            return None
        return Ahead(live[0], self.status(live[0])["state"] == "paused")

    def status(self, job_id: str) -> dict[str, Any]:
        return self._status({} if self._is_live(job_id) else read_queue(self.root), job_id)

    def every(self) -> tuple[dict[str, dict[str, Any]], list[str]]:
        """Each job, newest first, and a warning for each damaged record."""
        queue = read_queue(self.root)
        warnings = queue_warnings(self.root)
        found = {}
        for job_id in dict.fromkeys([*self._run_ids(), *queue]):
            try:
                if job_id in queue:
                    found[job_id] = self._status({} if self._is_live(job_id) else queue, job_id)
                else:
                    found[job_id] = self._remembered_status(job_id)
                warnings += found[job_id].get("damage", [])
            except WoodshedError as error:
                warnings.append(f"The job {job_id} can't be read: {error}")
        return dict(sorted(found.items(), key=lambda pair: -pair[1]["updated"])), warnings

    def pause(self, job_id: str, release: bool) -> None:
        if not self._change_waiting(job_id, "paused", ("queued",)):
            self._attach(job_id).pause(release=release)

    def resume(self, job_id: str, changes: dict[str, Any]) -> None:
        with locked_queue(self.root) as queue:
            if self._is_live(job_id):
                queue.pop(job_id, None)
            state = self._status(queue, job_id)["state"]
            entry = queue.get(job_id)
            if state == "done" and not RunFolder(self.root / job_id).lacks_results():
                raise SettingsError(f"The job {job_id} is done; use start_training for another.", "job_id")
            if state == "stopping":
                raise SettingsError(f"The job {job_id} is still stopping; resume it once it has stopped.", "job_id")
            if entry and state != "queued":
                again = QueuedJob(settings=entry.settings, changes=entry.changes | changes, seen=entry.seen)
                if entry.state != "failed" and "data" not in changes:
                    again.snapshot = entry.snapshot
                self._enqueue(queue, job_id, again)
            elif state in FINAL_STATES:
                self._enqueue(
                    queue, job_id, QueuedJob(settings=None, changes=changes, seen=last_change(self.root / job_id))
                )
            elif changes:
                name = next(iter(changes))
                raise SettingsError(f"The job {job_id} is {state}, so its {name} can't change; stop it first.", name)
            elif state == "paused":
                self._check_paused(job_id)
                self._attach(job_id).resume()

    def stop(self, job_id: str, after_epoch: bool, force: bool) -> None:
        if self._change_waiting(job_id, "stopped", ("queued", "paused")):
            return
        job = self._attach(job_id)
        if after_epoch and not force and job.status.released:  # finishing the epoch starts a trainer
            self._check_paused(job_id)
        job.stop(after_epoch=after_epoch, force=force)

    def _change_waiting(self, job_id: str, state: Literal["paused", "stopped"], before: tuple[str, ...]) -> bool:
        """Returns whether the job is in the queue. Steering a live job never depends on that file."""
        if self._is_live(job_id):
            return False
        with locked_queue(self.root) as queue:
            entry = queue.get(job_id)
            if entry and entry.state in before:
                entry.state = state
            return entry is not None

    def _is_live(self, job_id: str) -> bool:
        try:
            return is_run(self.root / job_id) and true_status(self.root / job_id).state not in FINAL_STATES
        except SettingsError:
            return False
        except WoodshedError:  # it can't be read just now, which is no sign that it has ended
            return True

    def _run(self, job_id: str) -> RunFolder:
        run = RunFolder(self.root / job_id)
        if not (is_run(run.path) or os.path.isfile(run.settings_file)):
            raise SettingsError(f"There is no job {job_id}; list_jobs gives each job_id.", "job_id")
        return run

    def _attach(self, job_id: str) -> "woodshed.Job":
        return woodshed.attach(self._run(job_id).path)

    def _run_ids(self) -> list[str]:
        return [run.relative_to(self.root).as_posix() for run in find_runs(self.root)]

    def _status(self, queue: Entries, job_id: str) -> dict[str, Any]:
        entry = queue.get(job_id)
        if entry is None:
            return describe(self._run(job_id).path, self.limits.may_read).model_dump()
        known = Status(updated=entry.since).model_dump()
        if not entry.settings:
            with suppress(SettingsError):  # the entry says why, if not now then at its turn
                known = describe(
                    self._run(self.limits.job_id(job_id, "job_id")).path, self.limits.may_read
                ).model_dump()
        queued = _queued_ids(queue)
        place = {"queue_position": queued.index(job_id) + 1} if job_id in queued else {}
        return known | {"state": entry.state, "error": entry.error} | place

    def _remembered_status(self, job_id: str) -> dict[str, Any]:
        """A run that has ended is read again only when its files change, since there may be hundreds."""
        stamps = _stamps(RunFolder(self.root / job_id))
        before, status = self._ended.get(job_id, (None, {}))
        if stamps != before:
            status = self._status({}, job_id)
            if status["state"] in FINAL_STATES:
                self._ended[job_id] = stamps, status
        return dict(status)

    def _enqueue(self, queue: Entries, job_id: str, entry: QueuedJob) -> None:
        """Join the back of the queue. If that is the front as well, a refusal reaches the caller at once."""
        settings = self._check(job_id, entry)
        earlier = queue.pop(job_id, None)
        self._advance(queue)
        if _queued_ids(queue) or not self._has_room():
            if entry.settings and not entry.snapshot:
                entry.snapshot = self._snapshots.take(settings)
            queue[job_id] = entry
            return
        try:
            self._launch(job_id, entry, settings)
        except FilesChanged as error:  # it is left failed, so that the next resume takes the files as they are
            queue[job_id] = entry.model_copy(update={"state": "failed", "error": str(error)})
            raise
        except WoodshedError:
            queue |= {job_id: earlier} if earlier else {}
            raise

    def _has_room(self) -> bool:
        """A paused job keeps its place, or waking it would exceed the limit."""
        return not self._busy() and len(self._live_ids()) < self.max_jobs

    def _live_ids(self) -> list[str]:
        """While those that were live still fill every place, the ended runs are not looked through again."""
        live = list(filter(self._is_live, self._live))
        self._live = live if len(live) >= self.max_jobs else list(filter(self._is_live, self._run_ids()))
        return self._live

    def _check(self, job_id: str, entry: QueuedJob) -> Settings:
        out = self.root / self.limits.job_id(job_id, "job_id")
        try:
            if not entry.settings:
                self.limits.check_run(out)  # first, since settings.json itself may be a link
                settings = RunFolder(out).read_settings()
            elif kind := FAMILIES.get(family := str(entry.settings.get("family"))):
                settings = validated(kind, {**entry.settings, "out": out})
            else:
                raise SettingsError(f"Its family {family[:80]!r} is not one that this version knows.")
            others = entry.changes.keys() - in_place_values(settings).keys()
            if others:
                raise SettingsError(f"Its {min(others)[:80]} can't change in place.")
            if entry.changes:
                settings = validated(type(settings), settings.model_dump() | entry.changes)
            self.limits.check(settings)
        except SettingsError as error:
            raise SettingsError(f"The job {job_id} can't run within this server's limits: {error}", "job_id") from None
        return settings

    def _check_paused(self, job_id: str) -> None:
        """A released job gets a new trainer, which reads the run afresh but keeps the confinement of the old."""
        settings = self._check(job_id, QueuedJob(settings=None))
        status = true_status(self.root / job_id)
        environment = (options_of(status) or {}).get("env", {})
        # Only a dataset JSON names files that no look at the folders finds.
        if status.released and settings.data.is_file() and not self.limits.environment.items() <= environment.items():
            raise SettingsError(f"The job {job_id} began under other limits; stop it, then resume it.", "job_id")

    def _launch(self, job_id: str, entry: QueuedJob, settings: Settings) -> None:
        """Detached, because an MCP client kills its server soon after hanging up."""
        how: dict[str, Any] = {"detach": True, "python": self.python, "env": self.limits.environment}
        if entry.settings:
            values = {**entry.settings, **entry.changes, "out": self.root / job_id}
            as_taken = self._snapshots.as_taken(entry.snapshot, settings) if entry.snapshot else {}
            woodshed.start(**values | as_taken, output_root=self.root, **how)
            if entry.snapshot and "labels" not in as_taken:
                self._snapshots.discard(entry.snapshot)
            return
        try:
            woodshed.resume(self.root / job_id, **entry.changes, **how)
        except ResumeRefused as error:  # an assistant can't make the Python call that it ends with
            raise SettingsError(error.reason, error.argument) from None

    def _advance(self, queue: Entries) -> None:
        for job_id in _queued_ids(queue):
            if not self._has_room():
                return
            try:
                self._launch(job_id, queue[job_id], self._check(job_id, queue[job_id]))
                del queue[job_id]
            except Exception as error:  # whatever is wrong with this job, the next must get its turn
                queue[job_id].state = "failed"
                queue[job_id].error = str(error)

    def _advance_until_closed(self) -> None:
        last_error = ""
        while not self._closed.is_set():
            try:
                if _queued_ids(read_queue(self.root)):
                    with locked_queue(self.root) as queue:
                        self._advance(queue)
            except Exception as error:  # a full disk may pass, and the queue must outlast it
                if str(error) != last_error:
                    last_error = str(error)
                    print(last_error, file=sys.stderr)
            self._closed.wait(_LOOK_SECONDS)


def _queued_ids(queue: Entries) -> list[str]:
    return [job_id for job_id, entry in queue.items() if entry.state == "queued"]


def _stamps(run: RunFolder) -> list[tuple[str, int, int]]:
    stamps = []
    for path in (run.path, run.status_file, run.settings_file, run.report_json, run.kept_folder):
        with suppress(OSError):
            found = os.stat(path)
            stamps.append((path.name, found.st_mtime_ns, found.st_size))
    return stamps
