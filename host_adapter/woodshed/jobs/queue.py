"""The jobs under one output root. All their state is on disk, so any server, or several at once, can take them up."""

import os
import sys
import threading
from contextlib import suppress
from typing import Any

import woodshed
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.inputs.resolve import check_output
from woodshed_schemas.run import FINAL_STATES, RunFolder, Status
from woodshed_schemas.settings import FAMILIES, Settings, validated

from .limits import Limits
from .overview import describe, find_runs
from .queue_file import Entries, Entry, last_change, locked_queue, read_queue

_LOOK_SECONDS = 1.0  # between looks at the queue


class JobQueue:
    def __init__(self, limits: Limits, max_jobs: int, python: str | None) -> None:
        self.limits = limits
        self.root = limits.root
        self.max_jobs = max_jobs
        self.python = python
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._advance_until_closed, name="woodshed-queue", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def start(self, job_id: str, settings: Settings) -> None:
        check_output(self.root / job_id, self.root)
        with locked_queue(self.root) as queue:
            for other, entry in queue.items():
                overlaps = f"{other}/".startswith(f"{job_id}/") or job_id.startswith(f"{other}/")
                if overlaps and entry.state in ("queued", "paused"):
                    raise SettingsError(f"The job {other} is already waiting under that name; change out.", "out")
            self._enqueue(queue, job_id, Entry(settings=settings.model_dump(mode="json", exclude_unset=True)))

    def status(self, job_id: str) -> dict[str, Any]:
        return self._status(read_queue(self.root), job_id)

    def every(self) -> dict[str, dict[str, Any]]:
        """Newest first."""
        queue = read_queue(self.root)
        found = self._runs() | {name: self._status(queue, name) for name in queue}
        return dict(sorted(found.items(), key=lambda pair: -pair[1]["updated"]))

    def pause(self, job_id: str, release: bool) -> None:
        with locked_queue(self.root) as queue:
            if entry := queue.get(job_id):
                entry.state = "paused" if entry.state == "queued" else entry.state
                return
        self._attach(job_id).pause(release=release)

    def resume(self, job_id: str) -> None:
        with locked_queue(self.root) as queue:
            state = self._status(queue, job_id)["state"]
            entry = queue.get(job_id)
            if state == "done":
                raise SettingsError(f"The job {job_id} is done; use start_training for another.", "job_id")
            if state == "stopping":
                raise SettingsError(f"The job {job_id} is still stopping; resume it once it has stopped.", "job_id")
            if entry and state != "queued":
                self._enqueue(queue, job_id, Entry(settings=entry.settings, seen=entry.seen))
            elif state in FINAL_STATES:
                self._enqueue(queue, job_id, Entry(settings=None, seen=last_change(self.root / job_id)))
            elif state == "paused":
                self._attach(job_id).resume()

    def stop(self, job_id: str, after_epoch: bool, force: bool) -> None:
        with locked_queue(self.root) as queue:
            if entry := queue.get(job_id):
                entry.state = entry.state if entry.state == "failed" else "stopped"
                return
        self._attach(job_id).stop(after_epoch=after_epoch, force=force)

    def _run(self, job_id: str) -> RunFolder:
        run = RunFolder(self.root / job_id)
        if not os.path.isfile(run.settings_file):
            raise SettingsError(f"There is no job {job_id}; list_jobs gives each job_id.", "job_id")
        return run

    def _attach(self, job_id: str) -> "woodshed.Job":
        return woodshed.attach(self._run(job_id).path)

    def _runs(self) -> dict[str, dict[str, Any]]:
        """A damaged run is left out, so that it holds up no other."""
        found = {}
        for run in find_runs(self.root):
            with suppress(SettingsError):
                found[run.relative_to(self.root).as_posix()] = describe(run)
        return found

    def _status(self, queue: Entries, job_id: str) -> dict[str, Any]:
        entry = queue.get(job_id)
        if entry is None:
            return describe(self._run(job_id).path)
        known = Status(updated=entry.since).model_dump() if entry.settings else describe(self.root / job_id)
        queued = _queued_ids(queue)
        place = {"queue_position": queued.index(job_id) + 1} if job_id in queued else {}
        return known | {"state": entry.state, "error": entry.error} | place

    def _enqueue(self, queue: Entries, job_id: str, entry: Entry) -> None:
        """Join the back of the queue. If that is the front as well, a refusal reaches the caller at once."""
        self._check(job_id, entry)
        queue.pop(job_id, None)
        self._advance(queue)
        if not _queued_ids(queue) and self._has_room():
            self._launch(job_id, entry)
        else:
            queue[job_id] = entry

    def _has_room(self) -> bool:
        """A paused job keeps its place, or waking it would exceed the limit."""
        return sum(run["state"] not in FINAL_STATES for run in self._runs().values()) < self.max_jobs

    def _check(self, job_id: str, entry: Entry) -> None:
        out = self.root / self.limits.job_id(job_id, "job_id")
        try:
            if entry.settings:
                self.limits.check(validated(FAMILIES[entry.settings["family"]], {**entry.settings, "out": out}))
            else:
                self.limits.check(RunFolder(out).read_settings())
        except SettingsError as error:
            raise SettingsError(f"The job {job_id} can't run within this server's limits: {error}", "job_id") from None

    def _launch(self, job_id: str, entry: Entry) -> None:
        """Detached, because an MCP client kills its server soon after hanging up."""
        how: dict[str, Any] = {"detach": True, "python": self.python, "env": self.limits.environment}
        if entry.settings:
            woodshed.start(**{**entry.settings, "out": self.root / job_id}, output_root=self.root, **how)
        else:
            woodshed.resume(self.root / job_id, **how)

    def _advance(self, queue: Entries) -> None:
        for job_id in _queued_ids(queue):
            if not self._has_room():
                return
            try:
                self._check(job_id, queue[job_id])
                self._launch(job_id, queue[job_id])
                del queue[job_id]
            except (WoodshedError, OSError) as error:
                queue[job_id].state = "failed"
                queue[job_id].error = str(error)

    def _advance_until_closed(self) -> None:
        last_error = ""
        while not self._closed.is_set():
            try:
                if _queued_ids(read_queue(self.root)):
                    with locked_queue(self.root) as queue:
                        self._advance(queue)
            except (WoodshedError, OSError) as error:  # a full disk may pass, and the queue must outlast it
                if str(error) != last_error:
                    print(last_error := str(error), file=sys.stderr)
            self._closed.wait(_LOOK_SECONDS)


def _queued_ids(queue: Entries) -> list[str]:
    return [job_id for job_id, entry in queue.items() if entry.state == "queued"]
