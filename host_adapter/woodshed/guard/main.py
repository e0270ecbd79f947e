"""The guard's process: taking the run's lock, running the loop, and recording the end."""

import json
import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from woodshed_schemas.errors import why_unwritten
from woodshed_schemas.files import read_text, remove_created
from woodshed_schemas.messages import unpacked
from woodshed_schemas.runs.recorder import Fields, Recorder

from . import orders
from .config import ALREADY_RUNNING, GuardConfig, Timeouts
from .host_pipe import HostPipe
from .loop import Guard
from .tree import until


def _new_lock(path: str) -> Any:
    # filelock imports hashlib, whose OpenSSL backend would be a sixth of the guard. Python's own hashes will do.
    if find_spec("_sha2") or find_spec("_sha512"):
        sys.modules.setdefault("_hashlib", None)  # type: ignore[arg-type]
    from filelock import FileLock

    return FileLock(path)


def _take_lock(lock: Any, config: GuardConfig) -> bool:
    """Wait out an earlier holder's last moments, but give way to any start that has come in between."""

    def is_steady() -> bool:
        with suppress(TimeoutError):
            lock.acquire(blocking=False)
        return lock.is_locked or read_text(config.status_file) != config.seen_status

    return until(is_steady, 10, 0.01) and read_text(config.status_file) == config.seen_status


def supervise(config: GuardConfig, host: HostPipe) -> Fields:
    """See the run through, and return the final message."""
    lock = _new_lock(config.lock_file)
    try:
        if not _take_lock(lock, config):
            return {"refusal": ALREADY_RUNNING.format(config.run), "argument": "run"}
        orders.clear(Path(config.run))
        recorder = Recorder(Path(config.status_file), Path(config.events_file), lock, config.seen_status)
        recorder.status |= {"guard_pid": os.getpid(), "guard_created": psutil.Process().create_time()}
        recorder.status["host_options"] = config.option_names
        guard = Guard(config, recorder, host)
    except OSError as error:
        culprit = error.filename or config.argv[0]
        argument = "python" if culprit == config.argv[0] else "out"
        return {
            "refusal": f"The job can't start with {culprit} {why_unwritten(error, 'check it')}",
            "argument": argument,
        }
    try:
        guard.publish()
        guard.run()
        state = guard.machine.mode
        final = guard.final
    except Exception as error:  # whatever it was, the tree must not outlive its guard, nor the status mislead
        guard.tree.kill()
        state = "failed"
        final = {"event": "error", "message": f"Supervision failed ({error}); resume to try again."}
    failure = (
        str(unpacked(final).get("message") or "The trainer reported an error.") if final["event"] == "error" else None
    )
    status = {"state": state, "error": failure, "rung": guard.machine.rung, "released": False}
    if guard.has_trained and final.get("refused"):  # such as changed data, found by the trainer after a release
        final = {**final, "refused": False}
        if guard.last_step is None:
            status |= recorder.refused(final, {}, saved=True)
    elif config.resumed and final.get("refused") is True:
        status |= recorder.refused(final, config.changes or {}, source=config.resumed)
    final_message = recorder.close(final, **status)
    if recorder.folder.location() != "here":  # whatever lies at its path now is not this job's to touch
        return final_message
    orders.clear(Path(config.run))
    lock.release()
    # A detached job's folder is the only place where anyone could learn why it was refused.
    refused = final.get("refused") is True and config.created and not config.detach
    if refused and not any(Path(config.run).glob("checkpoint-*")):
        events = read_text(config.events_file) + final_message["rest"]  # which go to the host instead
        remove_created(config.created)
        return {**final_message, "end_offset": 0, "rest": events}
    return final_message


def main() -> None:
    values = json.loads(sys.stdin.buffer.readline())
    host = HostPipe()
    host.send(supervise(GuardConfig(**{**values, "timeouts": Timeouts(**values["timeouts"])}), host))
    host.close()
    os._exit(0)  # a reader may still be blocked on a pipe that an escaped process holds
