"""A run's true state: what status.json says, checked against the processes that it names."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.files import read_text
from woodshed_schemas.run import FINAL_STATES, RunFolder, Status

from ..guard.tree import alive, exists, find, frozen, until

Run = str | os.PathLike[str] | RunFolder

INTERRUPTED = "The run's processes were killed before they could record an end; resume it to carry on."
MOVED = "This run was moved while it was being trained; move it back to {}, or force a stop and lose what is not saved."
SETTLE_SECONDS = 3.0  # the longest that a guard should need to write its first status, or to judge a dead trainer


def run_folder(run: Run) -> RunFolder:
    return run if isinstance(run, RunFolder) else RunFolder(Path(os.path.abspath(os.path.expanduser(run))))


def recorded(run: RunFolder) -> Status | None:
    """status.json as it stands. On a full disk it is rewritten in place, so a torn read deserves another."""
    for _ in range(3):
        if not (text := read_text(run.status_file)):
            break
        with suppress(ValueError):
            return Status.model_validate(json.loads(text))
        time.sleep(0.005)
    return None


def moved(run: RunFolder, record: Status) -> bool:
    """Whether the job's guard knows the run by a path that no longer leads to it."""
    with suppress(OSError):
        return record.folder is not None and not run.path.samefile(record.folder)
    return run.path.exists()


def _locked(run: RunFolder) -> bool:
    import filelock  # a fifth of the host's size, and not needed to follow one's own job

    try:
        with filelock.FileLock(run.lock_file, blocking=False):
            return False
    except OSError:  # held, or not ours to try
        return True


def _checked(run: RunFolder, record: Status) -> tuple[Status, bool]:
    """The state that the processes bear out, and whether it is settled."""
    if record.state in FINAL_STATES:
        return record, True
    trainer = find(record.pid, record.pid_created)
    guard = find(record.guard_pid, record.guard_created)
    asleep = trainer is not None and frozen(trainer)
    # The lock tells a run from a copy of its folder, and vouches for a pid when a reset clock has moved creation times.
    if exists(record.guard_pid or record.pid) and _locked(run):
        if record.guard_pid and moved(run, record):  # the guard of a released job leaves when it misses the folder
            warned = record.model_copy(update={"error": MOVED.format(record.folder)})
            return warned, not record.released and exists(record.pid)
        if record.guard_pid:
            return record, record.released or exists(record.pid)
        state = "paused" if asleep else "stopping" if run.stop_file.exists() else record.state
        return record.model_copy(update={"state": state}), True
    if guard and until(lambda: not alive(guard), 0.2):  # a dying process loses its lock just before its life
        return record, False
    if trainer and record.guard_pid and not guard:  # with its guard dead, it leaves at its next event
        return record.model_copy(update={"state": "paused" if asleep else "stopping"}), True
    ended = {"state": "interrupted", "error": INTERRUPTED, "seconds_left": None, "released": False}
    if record.released and not guard and moved(run, record):  # its guard left, with everything saved
        ended |= {"state": "stopped", "error": None}
    return record.model_copy(update=ended), recorded(run) in (record, None)  # unless it ended as we looked


def status(run: Run) -> Status:
    """The state of any run, from any process. Raises SettingsError if `run` is not a run folder."""
    folder = run_folder(run)
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        if (record := recorded(folder)) is None:
            record = _await_first_record(folder)
        answer, settled = _checked(folder, record)
        if settled:
            return answer
        if time.monotonic() > deadline:
            return answer.model_copy(update={"state": "stopping"})
        time.sleep(0.01)


def _await_first_record(run: RunFolder) -> Status:
    """A folder is claimed a moment before its guard first writes to it."""

    def age() -> float:
        with suppress(OSError):
            return abs(time.time() - run.path.stat().st_mtime)
        return SETTLE_SECONDS

    until(lambda: run.status_file.exists() or age() >= SETTLE_SECONDS, SETTLE_SECONDS, 0.01)
    if record := recorded(run):
        return record
    run.read_settings()
    return Status(global_step=max((int(path.name.split("-")[1]) for path in run.checkpoints()), default=0))
