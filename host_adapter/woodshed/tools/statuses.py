"""What an assistant is shown of a job: what its user would ask, and the rest on request."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder
from woodshed_schemas.runs.run_warnings import abridged

from ..jobs.timeline import Timeline, timeline_of
from ..jobs.workbench import Workbench
from .definitions import PAGE

Status = dict[str, Any]

_SUMMARY = ("state", "progress", "global_step", "total_steps", "seconds_left", "queue_position", "verdict")
_BRIEF = (*_SUMMARY, "phase", "message", "error", "kept_steps", "songs", "held_out", "trigger", "warnings", "previews")
# What a user would want to be told of. A step is not, or waiting would be polling.
_NEWS = ("state", "queue_position", "error", "warnings", "previews")
_LOOK_SECONDS = 0.5


def summary(job_id: str, status: Status) -> Status:
    return _shown(job_id, status, _SUMMARY)


def brief(job_id: str, status: Status) -> Status:
    shown = _shown(job_id, status, _BRIEF)
    if status["state"] in FINAL_STATES:
        shown.pop("phase", None)
    refusal = status["refusal"]
    if refusal:
        shown["refusal"] = refusal
        shown.setdefault("error", refusal["message"])
    return shown


def _shown(job_id: str, status: Status, names: tuple[str, ...]) -> Status:
    known = {name: status[name] for name in names if status.get(name) is not None}
    rounded = {name: round(value, 2) for name, value in known.items() if isinstance(value, float)}
    return {"job_id": job_id} | known | rounded


def whole(bench: Workbench, job_id: str) -> Status:
    status = bench.queue.status(job_id)
    status |= {"warnings": abridged(status["warnings"], PAGE), "previews": []}
    run = RunFolder(bench.limits.root / job_id)
    if not (os.path.isfile(run.events_file) and bench.limits.may_read(run.events_file)):
        return status
    with timeline_of(run) as timeline:
        status["previews"] = [one for one in _latest_previews(run, timeline) if bench.limits.is_rendering(one["path"])]
        if timeline.songs:
            status |= timeline.songs.model_dump(include={"songs", "held_out", "trigger"})
    if "trigger" not in status and bench.limits.may_read(run.settings_file):
        with suppress(SettingsError):  # which is among its warnings
            status["trigger"] = getattr(run.read_settings(), "trigger", None)
    return status


def after_news(bench: Workbench, job_id: str, seconds: float, closed: threading.Event) -> Status:
    """The status once it has changed, or the time is up. A job that has ended is not waited for."""
    deadline = time.monotonic() + seconds
    first = whole(bench, job_id)
    now = first
    while now["state"] not in FINAL_STATES and all(now.get(name) == first.get(name) for name in _NEWS):
        left = deadline - time.monotonic()
        if left <= 0 or closed.wait(min(left, _LOOK_SECONDS)):
            break
        now = whole(bench, job_id)
    return now


def _latest_previews(run: RunFolder, timeline: Timeline) -> list[dict[str, Any]]:
    """Those of the last step that had any, and the base model's to compare them with."""
    events = timeline.previews.values()
    latest = max((event.global_step for event in events), default=0)
    steps = {}
    for event in events:
        if event.global_step == latest:
            steps[event.path] = latest
            steps[event.base_path] = 0
    # By name, since the run may have been moved.
    return [{"step": step, "path": str(run.previews / os.path.basename(path))} for path, step in steps.items() if path]
