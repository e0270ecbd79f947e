"""What the studio and the tools both keep for one output root: its queue of runs, and the tasks between them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder
from woodshed_schemas.runs.resolve import continuation

from .commands import Answer, Place, ask
from .limits import Limits
from .player import Player
from .queue import Ahead, JobQueue
from .queue_file import locked_queue, read_queue
from .tasks import Task, Tasks

_PLAYED = ("sample", "compare")  # by the warm player, in tasks that are heavy and so come one at a time


def _holds_memory(job: Mapping[str, Any]) -> bool:
    return bool(job["pid"]) and not job["released"] and job["state"] not in (*FINAL_STATES, "queued")


def _holders(jobs: Mapping[str, Mapping[str, Any]]) -> list[Ahead]:
    return [Ahead(name, job["state"] == "paused") for name, job in jobs.items() if _holds_memory(job)]


class Workbench:
    def __init__(self, limits: Limits, max_jobs: int, python: Place | None) -> None:
        self.limits = limits
        self.python = os.fspath(python) if python else None
        self._player: Player | None = None
        self._holding: list[Ahead] = []
        self.tasks = Tasks(self._blocking_run)
        self.queue = JobQueue(limits, max_jobs, self.python, busy=lambda: bool(self.tasks.active("heavy")))

    def close(self) -> None:
        """Runs go on, and whoever next opens this root takes up those that wait."""
        self.queue.close()
        self.tasks.close()
        if self._player:
            self._player.close()

    def ask(self, task: Task, command: str, values: Mapping[str, Any], answer: type[Answer]) -> Answer:
        """Run one of the trainer's commands for a task, confined to the allowed folders."""
        how: dict[str, Any] = {"on_event": task.note, "env": self.limits.environment, "cancel": task.cancel}
        if command not in _PLAYED:
            return ask(command, values, answer, python=self.python, **how)
        self._player = self._player or Player(self.python)
        return self._player.ask(command, values, answer, **how)

    def training(self) -> str | None:
        """A run that holds a model in memory."""
        return next((run.name for run in self._holding_memory()), None)

    def _holding_memory(self) -> list[Ahead]:
        """While those that held it still fill every place, the ended runs are not looked through again."""
        with suppress(SettingsError):  # one has been deleted
            holding = _holders({run.name: self.queue.status(run.name) for run in self._holding})
            if len(holding) >= self.queue.max_jobs:
                return holding
        jobs, _ = self.queue.every()
        self._holding = _holders(jobs)
        return self._holding

    def _blocking_run(self) -> Ahead | None:
        """A heavy task takes one of the places that runs take."""
        with locked_queue(self.limits.root):  # a run that is being launched holds this lock
            holding = self._holding_memory()
        return holding[0] if len(holding) >= self.queue.max_jobs else None

    def resume(self, job_id: str, changes: dict[str, Any]) -> None:
        job = self.queue.status(job_id)
        heavy = self.tasks.active("heavy")
        # A paused run has its place already, so it would not wait.
        if job["state"] == "paused" and job["released"] and heavy:
            raise SettingsError(f"{heavy[0].title} needs the memory just now; resume the run once that has ended.")
        self.queue.resume(job_id, changes)

    def continue_as_new(self, run: RunFolder, new_id: str, changes: Mapping[str, Any]) -> None:
        """Start or queue a run that carries on one which has ended. That one stays as it is."""
        self.limits.check_run(run.path)
        self.limits.check(run.read_settings())
        settings = continuation(run, {**changes, "out": self.limits.root / new_id}, self.limits.hub_files)
        self.queue.start(new_id, settings)

    def unused_name(self, wanted: str) -> str:
        """For a new folder under the root."""
        waiting = read_queue(self.limits.root)
        name = wanted
        number = 1
        while name in waiting or os.path.lexists(self.limits.root / name):
            number += 1
            name = f"{wanted}-{number}"
        return name
