"""One studio: its limits, its queue of runs, its tasks and the folders that it has opened."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder

from ...jobs.commands import Answer, Place, ask
from ...jobs.overview import is_run
from ...jobs.queue import JobQueue
from ...jobs.queue_file import locked_queue, read_queue
from .catalogue import Catalogues
from .limits import Absent, StudioLimits
from .tasks import Task, Tasks


class Studio:
    def __init__(
        self, output_root: Place, allow: Iterable[Place], models: Iterable[Place] = (), python: Place | None = None
    ) -> None:
        self.limits = StudioLimits(output_root, allow, models)
        self.own_folder = self.limits.root / ".studio"  # hidden, so that no scan takes its sounds for songs
        self.closing = False
        self._python = os.fspath(python) if python else None
        self.tasks = Tasks(self._training_once_settled)
        self.catalogues = Catalogues(self.limits, self.own_folder / "folders", self.tasks, self.ask)
        self.queue = JobQueue(self.limits, 1, self._python, busy=lambda: bool(self.tasks.active("heavy")))

    def close(self) -> None:
        """Runs go on, and the next studio on this root takes up those that wait."""
        self.closing = True
        self.queue.close()
        self.tasks.close()

    def ask(self, task: Task, command: str, values: Mapping[str, Any], answer: type[Answer]) -> Answer:
        """Run one of the trainer's commands for a task, confined to the allowed folders."""
        environment = self.limits.environment
        return ask(
            command, values, answer, python=self._python, on_event=task.note, env=environment, cancel=task.cancel
        )

    def training(self) -> str | None:
        """A run that holds a model in memory."""
        jobs, _ = self.queue.every()
        holding = (name for name, job in jobs.items() if job["pid"] and not job["released"])
        return next((name for name in holding if jobs[name]["state"] not in (*FINAL_STATES, "queued")), None)

    def _training_once_settled(self) -> str | None:
        with locked_queue(self.limits.root):  # a run that is being launched holds this lock
            return self.training()

    def run_named(self, name: str) -> tuple[str, RunFolder]:
        """Its name spelled the one way, and its folder, which a run that still waits has not made."""
        job_id = self.limits.job_id(name, "run")
        folder = self.limits.root / job_id
        if not is_run(folder) and job_id not in read_queue(self.limits.root):
            raise Absent(f"There is no run called {name} under {self.limits.root}; it may have been moved or deleted.")
        return job_id, RunFolder(folder)

    def unused_name(self, wanted: str) -> str:
        """For a new folder under the root."""
        waiting = read_queue(self.limits.root)
        name = wanted
        number = 1
        while name in waiting or os.path.lexists(self.limits.root / name):
            number += 1
            name = f"{wanted}-{number}"
        return name
