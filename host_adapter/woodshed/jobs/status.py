"""A run's true state: what status.json says, checked against the processes that it names."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import Error
from woodshed_schemas.files import is_shortage, read_text
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder, Status
from woodshed_schemas.runs.run_warnings import RunWarnings

from ..guard.tree import alive, exists, find, frozen, until
from . import event_log

Run = str | os.PathLike[str] | RunFolder

INTERRUPTED = "The run's processes were killed before they could record an end; resume it to carry on."
MOVED = "This run was moved while it was being trained; move it back to {}, or force a stop and lose what is not saved."
STEADY_SECONDS = 3.0  # the longest that a guard should need to write its first status, or to judge a dead trainer


def run_folder(run: Run) -> RunFolder:
    return run if isinstance(run, RunFolder) else RunFolder(Path(os.path.abspath(os.path.expanduser(run))))


def recorded(run: RunFolder) -> Status | None:
    """status.json as it stands. On a full disk it is rewritten in place, so a torn read deserves another."""
    for _ in range(3):
        text = read_text(run.status_file)
        if not text:
            break
        with suppress(ValueError, RecursionError):
            return Status.model_validate(json.loads(text))
        time.sleep(0.005)
    return None


def moved(run: RunFolder, record: Status) -> bool:
    """Whether the job's guard knows the run by a path that no longer leads to it."""
    with suppress(OSError, ValueError):
        return record.folder is not None and not run.path.samefile(record.folder)
    return run.path.exists()


def _locked(run: RunFolder) -> bool:
    if not os.path.isfile(run.lock_file):  # trying it would make one
        return False
    import filelock  # a fifth of the host's size, and not needed to follow one's own job

    try:
        with filelock.FileLock(run.lock_file, blocking=False):
            return False
    except OSError as error:
        if is_shortage(error):
            raise
        return isinstance(error, filelock.Timeout)


def _is_original(run: RunFolder, record: Status) -> bool:
    """Whether this is the folder that the job started in, and not a copy of it."""
    with suppress(OSError):
        return run.path.stat().st_ino == (record.folder_inode or None)
    return True  # it was moved as we looked, which is no reason to call it dead


def trainer_of(run: RunFolder, record: Status) -> psutil.Process | None:
    """A step of the clock moves every creation time, so the script alone is also known by the lock that it has open."""
    trainer = find(record.pid, record.pid_created)
    if trainer or record.guard_pid or not record.pid:
        return trainer
    with suppress(psutil.Error, ValueError, OverflowError):
        process = psutil.Process(record.pid)
        if alive(process) and _has_lock_open(process, run):
            return process
    return None


def _has_lock_open(process: psutil.Process, run: RunFolder) -> bool:
    lock = os.path.realpath(run.lock_file)
    return any(file.path == lock for file in process.open_files())


def _checked(run: RunFolder, record: Status) -> tuple[Status, bool]:
    """The state that the processes bear out, and whether it is settled."""
    if record.state in FINAL_STATES:
        return record, True
    trainer = trainer_of(run, record)
    guard = find(record.guard_pid, record.guard_created)
    asleep = trainer is not None and frozen(trainer)
    recorder_lives = (guard if record.guard_pid else trainer) is not None
    # Either proof will do: the lock's file can be deleted, and a reset clock moves creation times.
    if (recorder_lives and _is_original(run, record)) or (exists(record.guard_pid or record.pid) and _locked(run)):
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
    """The state of any run, from any process.

    Raises SettingsError if `run` is not a run folder, and WoodshedError if its state can't be read just now.
    """
    folder = run_folder(run)
    try:
        return read_status(folder)
    except OSError as error:
        raise out_of_reach(folder, error) from error


def out_of_reach(run: RunFolder, error: OSError) -> WoodshedError:
    return WoodshedError(f"The state of {run.path} can't be read just now ({error.strerror}); try again.")


def read_status(run: RunFolder) -> Status:
    """`status`, but a shortage of descriptors is raised as the OSError that it is."""
    deadline = time.monotonic() + STEADY_SECONDS
    while True:
        answer, is_steady = _checked(run, recorded(run) or _await_record(run) or _inferred(run))
        if "warnings" not in answer.model_fields_set:  # the status was lost, or an earlier release wrote it
            answer.warnings = RunWarnings(run.events_file).messages
        if is_steady:
            return answer
        if time.monotonic() > deadline:
            return answer.model_copy(update={"state": "stopping"})
        time.sleep(0.01)


def _await_record(run: RunFolder) -> Status | None:
    """A folder is claimed a moment before its status is first written, and a lost status is soon put back."""

    def just_changed() -> bool:
        with suppress(OSError):
            return abs(time.time() - run.path.stat().st_mtime) < STEADY_SECONDS
        return False

    def expected() -> bool:
        return _locked(run) or (just_changed() and not run.status_file.exists())

    if _locked(run) and (script := _frozen_script(run)):
        return Status(state="paused", pid=script.pid, pid_created=script.create_time(), global_step=_last_step(run))
    if not until(lambda: not expected() or recorded(run), STEADY_SECONDS, 0.02) and _locked(run):
        raise WoodshedError(f"{run.status_file} can't be read, though the run is being trained; free some disk space.")
    return recorded(run)


def _frozen_script(run: RunFolder) -> psutil.Process | None:
    """The script that trains this run with no guard, if it is paused and so can't put its status back."""
    for process in filter(frozen, psutil.process_iter()):
        with suppress(psutil.Error):
            is_guard = any("woodshed.guard" in word for word in process.cmdline())
            if not is_guard and _has_lock_open(process, run):
                return process
    return None


def _last_step(run: RunFolder) -> int:
    return max((int(path.name.split("-")[1]) for path in run.checkpoints()), default=0)


def _inferred(run: RunFolder) -> Status:
    """What the other files say of a run that has no status and that nothing is training."""
    run.read_settings()
    standing = Status(global_step=_last_step(run))
    final = event_log.final_event(run, 0, event_log.size(run))
    if isinstance(final, Error) and final.refused and run.checkpoints():
        return standing.model_copy(update={"state": "stopped"})
    return event_log.ended_by(final, standing) if final else standing
