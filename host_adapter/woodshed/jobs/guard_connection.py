"""A Job's connection to a run that this process starts: through its guard's pipe as well as its folder."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.events import parse_event
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder, Status
from woodshed_schemas.runs.recorder import RESTORE_SECONDS

from ..guard.config import GuardConfig
from ..guard.tree import exists, until
from . import event_log, unguarded
from .apart import spawn_apart
from .connection import Connection, recorder_process
from .event_log import Ending, FinalEvent
from .launch import guard_argv
from .status import INTERRUPTED, STEADY_SECONDS, recorded


class GuardConnection(Connection):
    """To a job that this process starts. One thread listens to the guard, and reaps it."""

    poll_seconds = 0.5  # the guard notifies; this is only for Windows, which delivers no Ctrl-C during a wait

    def __init__(self, run: RunFolder, config: GuardConfig, environment: dict[str, str]) -> None:
        super().__init__(run, Status())
        self._sent = self.first  # the status at the last change of state, which arrives even if the folder is lost
        self._grace = config.timeouts.grace
        self._process = spawn_apart(guard_argv(), environment)
        self._launched = threading.Event()
        self._refusal: Exception | None = None
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as stdin:
            stdin.write(json.dumps(asdict(config)).encode() + b"\n")
        threading.Thread(target=self._read_guard, daemon=True, name=f"woodshed {run.path.name}").start()

    def await_launch(self) -> None:
        self._launched.wait()
        if self._refusal:
            raise self._refusal

    def _read_guard(self) -> None:
        assert self._process.stdout
        message: dict[str, Any] = {}
        last_output = "it was killed"
        with self._process, self._process.stdout as lines:
            for line in lines:
                if line.startswith(b"{") and line.endswith(b"\n"):
                    message = json.loads(line)
                    if "status" in message:
                        self._sent = Status.model_validate(message["status"])
                    if "status" in message and not self._launched.is_set():
                        self.first = self._latest = self._sent
                        self._launched.set()
                elif line.strip():
                    last_output = line.decode("utf-8", "replace").strip()
                self._notify()
        if "refusal" in message:
            self._refusal = SettingsError(message["refusal"], message["argument"])
        elif not self._launched.is_set():
            self._refusal = WoodshedError(f"The job's guard could not start ({last_output}); reinstall Woodshed.")
        elif isinstance(final := parse_event(json.dumps(message.get("final"))), FinalEvent):
            self._ending = Ending(
                Status.model_validate(message["status"]), final, message["end_offset"], message["rest"]
            )
        else:
            while self._ending is None:
                try:
                    self._end_without_guard()
                except OSError:  # out of descriptors for now
                    time.sleep(self.poll_seconds)
        self._launched.set()
        self._notify()

    def _end_without_guard(self) -> None:
        """The guard was killed, so its duty to leave no process behind falls to the host."""
        unguarded.stop_and_wait(self.run, self._read_record(), self._grace)
        last = self._read_record()
        if last.state not in FINAL_STATES:
            last = last.model_copy(update={"state": "interrupted", "error": INTERRUPTED, "released": False})
        self._ending = event_log.ending_on_disk(self.run, last, event_log.size(self.run))

    def _notify(self) -> None:
        for listener in self.listeners.copy():
            with suppress(RuntimeError):  # its event loop has closed
                listener()

    def _read_record(self, restored_by: float = 0) -> Status:
        """A lost record is waited for until `restored_by`, since the guard's last news may still be in the pipe."""
        try:
            record = recorded(self.run)
            while not (record or self._ending) and time.monotonic() < restored_by and self.run.path.is_dir():
                time.sleep(0.02)
                record = recorded(self.run)
        except OSError:  # out of descriptors for now
            record = None
        known = max(self._latest, self._sent, key=lambda status: status.updated)
        self._latest = record if record and recorder_process(record) == recorder_process(self.first) else known
        return self._latest

    def status(self) -> Status:
        restored_by = time.monotonic() + 4 * RESTORE_SECONDS

        def is_steady() -> bool:
            now = self._read_record(restored_by)
            with suppress(OSError):
                return now.state in FINAL_STATES or now.released or exists(now.pid)
            return True

        # Between a trainer's death and its guard's verdict, no state would be true.
        known = until(lambda: self._ending or is_steady(), STEADY_SECONDS, 0.005)
        if self._ending:
            return self._ending.status
        if self._latest.state in FINAL_STATES or (known and self._process.returncode is None):
            return self._latest
        return self._latest.model_copy(update={"state": "stopping"})

    def ending(self) -> Ending | None:
        return self._ending
