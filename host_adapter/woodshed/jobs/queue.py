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

from .allowed import Limits
from .overview import describe, find_runs
from .tickets import Ticket, Tickets, last_change, tickets, waiting

_LOOK_SECONDS = 1.0  # between looks at the queue


class Jobs:
    def __init__(self, limits: Limits, max_jobs: int, python: str | None) -> None:
        self.limits, self.root, self.max_jobs, self.python = limits, limits.root, max_jobs, python
        self._closed = threading.Event()
        self._mover = threading.Thread(target=self._keep_moving, name="woodshed-queue", daemon=True)
        self._mover.start()

    def close(self) -> None:
        self._closed.set()
        self._mover.join()

    def start(self, job_id: str, settings: Settings) -> None:
        check_output(self.root / job_id, self.root)
        with tickets(self.root) as queue:
            for other, ticket in queue.items():
                overlaps = f"{other}/".startswith(f"{job_id}/") or job_id.startswith(f"{other}/")
                if overlaps and ticket.state in ("queued", "paused"):
                    raise SettingsError(f"The job {other} is already waiting under that name; change out.", "out")
            self._enter(queue, job_id, Ticket(settings=settings.model_dump(mode="json", exclude_unset=True)))

    def status(self, job_id: str) -> dict[str, Any]:
        return self._status(waiting(self.root), job_id)

    def every(self) -> dict[str, dict[str, Any]]:
        """Newest first."""
        queue = waiting(self.root)
        found = self._runs() | {name: self._status(queue, name) for name in queue}
        return dict(sorted(found.items(), key=lambda pair: -pair[1]["updated"]))

    def pause(self, job_id: str, release: bool) -> None:
        with tickets(self.root) as queue:
            if ticket := queue.get(job_id):
                ticket.state = "paused" if ticket.state == "queued" else ticket.state
                return
        self._job(job_id).pause(release=release)

    def resume(self, job_id: str) -> None:
        with tickets(self.root) as queue:
            state, ticket = self._status(queue, job_id)["state"], queue.get(job_id)
            if state == "done":
                raise SettingsError(f"The job {job_id} is done; use start_training for another.", "job_id")
            if state == "stopping":
                raise SettingsError(f"The job {job_id} is still stopping; resume it once it has stopped.", "job_id")
            if ticket and state != "queued":
                self._enter(queue, job_id, Ticket(settings=ticket.settings, seen=ticket.seen))
            elif state in FINAL_STATES:
                self._enter(queue, job_id, Ticket(settings=None, seen=last_change(self.root / job_id)))
            elif state == "paused":
                self._job(job_id).resume()

    def stop(self, job_id: str, after_epoch: bool, force: bool) -> None:
        with tickets(self.root) as queue:
            if ticket := queue.get(job_id):
                ticket.state = ticket.state if ticket.state == "failed" else "stopped"
                return
        self._job(job_id).stop(after_epoch=after_epoch, force=force)

    def _run(self, job_id: str) -> RunFolder:
        run = RunFolder(self.root / job_id)
        if not os.path.isfile(run.settings_file):
            raise SettingsError(f"There is no job {job_id}; list_jobs gives each job_id.", "job_id")
        return run

    def _job(self, job_id: str) -> "woodshed.Job":
        return woodshed.attach(self._run(job_id).path)

    def _runs(self) -> dict[str, dict[str, Any]]:
        """A damaged run is left out, so that it holds up no other."""
        found = {}
        for run in find_runs(self.root):
            with suppress(SettingsError):
                found[run.relative_to(self.root).as_posix()] = describe(run)
        return found

    def _status(self, queue: Tickets, job_id: str) -> dict[str, Any]:
        ticket = queue.get(job_id)
        if ticket is None:
            return describe(self._run(job_id).path)
        known = Status(updated=ticket.since).model_dump() if ticket.settings else describe(self.root / job_id)
        turns = _turns(queue)
        place = {"queue_position": turns.index(job_id) + 1} if job_id in turns else {}
        return known | {"state": ticket.state, "error": ticket.error} | place

    def _enter(self, queue: Tickets, job_id: str, ticket: Ticket) -> None:
        """Join the back of the queue. If that is the front as well, a refusal reaches the caller at once."""
        self._check(job_id, ticket)
        queue.pop(job_id, None)
        self._move(queue)
        if not _turns(queue) and self._has_room():
            self._launch(job_id, ticket)
        else:
            queue[job_id] = ticket

    def _has_room(self) -> bool:
        """A paused job keeps its place, or waking it would exceed the limit."""
        return sum(run["state"] not in FINAL_STATES for run in self._runs().values()) < self.max_jobs

    def _check(self, job_id: str, ticket: Ticket) -> None:
        out = self.root / self.limits.job_id(job_id, "job_id")
        try:
            if ticket.settings:
                self.limits.check(validated(FAMILIES[ticket.settings["family"]], {**ticket.settings, "out": out}))
            else:
                self.limits.check(RunFolder(out).read_settings())
        except SettingsError as error:
            raise SettingsError(f"The job {job_id} can't run within this server's limits: {error}", "job_id") from None

    def _launch(self, job_id: str, ticket: Ticket) -> None:
        """Detached, because an MCP client kills its server soon after hanging up."""
        how: dict[str, Any] = {"detach": True, "python": self.python, "env": self.limits.environment}
        if ticket.settings:
            woodshed.start(**{**ticket.settings, "out": self.root / job_id}, output_root=self.root, **how)
        else:
            woodshed.resume(self.root / job_id, **how)

    def _move(self, queue: Tickets) -> None:
        for job_id in _turns(queue):
            if not self._has_room():
                return
            try:
                self._check(job_id, queue[job_id])
                self._launch(job_id, queue[job_id])
                del queue[job_id]
            except (WoodshedError, OSError) as error:
                queue[job_id].state, queue[job_id].error = "failed", str(error)

    def _keep_moving(self) -> None:
        complaint = ""
        while not self._closed.is_set():
            try:
                if _turns(waiting(self.root)):
                    with tickets(self.root) as queue:
                        self._move(queue)
            except (WoodshedError, OSError) as error:  # a full disk may pass, and the queue must outlast it
                if str(error) != complaint:
                    print(complaint := str(error), file=sys.stderr)
            self._closed.wait(_LOOK_SECONDS)


def _turns(queue: Tickets) -> list[str]:
    return [job_id for job_id, ticket in queue.items() if ticket.state == "queued"]
