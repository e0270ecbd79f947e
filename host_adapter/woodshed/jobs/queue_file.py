"""The queue of jobs that wait for a free place. It is a file under the output root, so it outlasts a server."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from woodshed_schemas.files import read_text, remove_file, write_text
from woodshed_schemas.runs.folder import RunFolder


class QueuedJob(BaseModel):
    """A job that has not been launched. Only a queued one is ever picked."""

    settings: dict[str, Any] | None  # None carries on a run that exists
    changes: dict[str, Any] = {}  # of that run's settings, in place
    state: Literal["queued", "paused", "stopped", "failed"] = "queued"
    error: str | None = None
    since: float = Field(default_factory=time.time, allow_inf_nan=False)
    snapshot: str | None = None  # the name of what it kept of its folder when it began to wait
    seen: int = 0  # `last_change` of the run when the entry was made


Entries = dict[str, QueuedJob]  # by job id, in the order of their turns
_FORMAT = TypeAdapter(Entries)
_FILE = ".woodshed-queue.json"
_SET_ASIDE = ".woodshed-queue.damaged.json"


def last_change(run: Path) -> int:
    """When a run was last claimed or heard from; 0 if there is none."""
    for file in (RunFolder(run).status_file, RunFolder(run).settings_file):
        with suppress(OSError):
            if os.path.isfile(file):
                return file.stat().st_mtime_ns
    return 0


def _stored(file: Path) -> tuple[dict[str, Any], bool]:
    """Each job's record, and whether the file is whole. One that was cut short gives those before the cut."""
    if not os.path.lexists(file):
        return {}, True
    text = read_text(file).removeprefix("\ufeff")
    with suppress(ValueError, TypeError, RecursionError):
        return {**json.loads(text)}, True
    with suppress(ValueError, TypeError):
        records = {**from_json(text, allow_partial=True)}
        return records | dict.fromkeys(list(records)[-1:]), False  # the last may lack some of its settings
    return {}, not os.path.lexists(file)  # unless it was removed as we looked


def _entry(root: Path, job_id: str, record: object) -> QueuedJob:
    try:
        return QueuedJob.model_validate(record)
    except ValidationError:
        error = f"The record of {job_id} in {root / _FILE} is damaged; start or resume that job again."
        return QueuedJob(settings=None, state="failed", error=error, seen=last_change(root / job_id))


def read_queue(root: Path) -> Entries:
    """The queue as it stands. The file is replaced whole, so a reader needs no lock."""
    records, _ = _stored(root / _FILE)
    entries = {job_id: _entry(root, job_id, record) for job_id, record in records.items()}
    # A run that has stirred since was launched: by hand, or by a server that died before it could say so.
    return {job_id: entry for job_id, entry in entries.items() if entry.seen == last_change(root / job_id)}


def queue_warnings(root: Path) -> list[str]:
    _, whole = _stored(root / _FILE)
    if whole and not os.path.lexists(root / _SET_ASIDE):
        return []
    damaged = root / (_SET_ASIDE if whole else _FILE)
    return [f"The queue {damaged} is damaged; start any waiting job that is not listed again, then delete that file."]


@contextmanager
def locked_queue(root: Path) -> Iterator[Entries]:
    """The queue, to change. Its lock also makes counting the running jobs and starting one a single act."""
    file = root / _FILE
    with FileLock(file.with_suffix(".lock")):
        _, whole = _stored(file)
        queue = read_queue(root)
        if not whole:  # it is kept, because it may show which jobs were lost
            write_text(root / _SET_ASIDE, read_text(file))  # a copy, so that readers never find the queue gone
            write_text(file, _text(queue))
        before = _text(queue)
        try:
            yield queue
        finally:  # a refusal of one job must not undo what became of the others
            if not queue:
                remove_file(file)
            elif (after := _text(queue)) != before:
                write_text(file, after)


def _text(queue: Entries) -> str:
    return json.dumps(_FORMAT.dump_python(queue), indent=2)
