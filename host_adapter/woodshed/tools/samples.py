"""An assistant's samples. Each takes its turn with training, and is kept in its run's samples/."""

import threading
from itertools import count
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import Written
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_sample

from ..jobs.limits import SAMPLES
from ..jobs.records import digest
from ..jobs.tasks import Task
from ..jobs.workbench import Workbench

_LOOK_SECONDS = 0.05
_PATIENCE_SECONDS = 30  # of a call that is repeated while a run has the machine


class Samples:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._uncollected: dict[str, Task] = {}
        self._lock = threading.Lock()

    def make(self, job_id: str, run: RunFolder, values: dict[str, Any]) -> dict[str, Any]:
        """A run may take all night, so behind one this answers `still_working`, and the same call collects it."""
        key = f"sample {digest(job_id, sorted(values.items()))}"
        with self._lock:
            task = self._uncollected.get(key)
            is_repeated = task is not None
            if task is None:
                self._request(run, values)  # a mistake is refused now, and not after the wait
                title = f"A sample of {job_id}"
                task = self._bench.tasks.start(key, title, "heavy", lambda task: self._play(task, run, values))
                self._uncollected[key] = task
        if is_repeated:
            task.ended.wait(_PATIENCE_SECONDS)
        while not task.ended.wait(_LOOK_SECONDS):
            blocking = self._bench.tasks.blocking_run()
            if blocking:
                return {"still_working": True, "waiting_for": blocking, "message": _behind(blocking)}
        with self._lock:
            if self._uncollected.get(key) is task:
                del self._uncollected[key]
        written: Written = task.outcome()
        return {"path": written.path, "step": written.step, "message": written.message, "warnings": task.warnings}

    def _request(self, run: RunFolder, values: dict[str, Any]) -> dict[str, Any]:
        trained = self._bench.limits.playable(run)
        out = _unused(run.path / SAMPLES, ".png" if trained.medium == "pictures" else ".wav")
        try:
            request = resolve_sample({**values, "adapter": run.path, "out": out}, self._bench.limits.hub_files)
        except SettingsError as error:
            raise SettingsError(str(error), "job_id" if error.argument == "adapter" else error.argument) from None
        self._bench.limits.check_fast(request)
        return request.model_dump(exclude_unset=True)

    def _play(self, task: Task, run: RunFolder, values: dict[str, Any]) -> Written:
        return self._bench.ask(task, "sample", self._request(run, values), Written)


def _unused(folder: Path, suffix: str) -> Path:
    places = (folder / f"sample-{number}{suffix}" for number in count(1))
    return next(place for place in places if not place.exists())


def _behind(job_id: str) -> str:
    return (
        f"The job {job_id} is using the machine, and this sample is made once it is free; call make_sample again with "
        "the same arguments to collect it. To hear it now, use pause_job with release first, and resume_job afterwards."
    )
