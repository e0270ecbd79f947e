"""A Job's connection to its run: through the guard that this process started, or through the run folder alone."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import psutil

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.events import parse_event
from woodshed_schemas.run import FINAL_STATES, RunFolder, Status

from ..guard import orders
from ..guard.config import GuardConfig
from ..guard.machine import Order
from ..guard.tree import alive, exists, find, until
from . import event_log, unguarded
from .event_log import Ending, FinalEvent
from .launch import guard_argv, guard_environment
from .status import INTERRUPTED, MOVED, SETTLE_SECONDS, moved, recorded, status


def _recorder_process(record: Status) -> tuple[int | None, float | None]:
    """The process that answers for one start of a run, and so tells it from the next."""
    return (record.guard_pid, record.guard_created) if record.guard_pid else (record.pid, record.pid_created)


def _stop_by_signal(guard: psutil.Process, record: Status, order: Order) -> None:
    """For a guard that no order file can reach."""
    if find(record.guard_pid, record.guard_created):
        with suppress(psutil.Error):
            guard.terminate()  # which it takes as a stop
    if order == "force":
        unguarded.force(record)


class Connection:
    """To a job that any process started. It holds no thread and no descriptor, and looks when asked."""

    poll_seconds = 0.012  # for new events

    def __init__(self, run: RunFolder, first: Status) -> None:
        self.run = run
        self.first = first
        self._latest = first
        self.listeners: set[Callable[[], object]] = set()  # called when there may be news
        self._ending: Ending | None = None
        self._refreshed = 0.0

    def status(self) -> Status:
        if self._ending is None:
            self._refresh()
        return self._ending.status if self._ending else self._latest

    def ending(self) -> Ending | None:
        if self._ending is None and time.monotonic() - self._refreshed > 0.2:
            self._refresh()
        return self._ending

    def _refresh(self) -> None:
        self._refreshed = time.monotonic()
        try:
            now = status(self.run)
        except SettingsError:
            now = Status(state="interrupted", error=INTERRUPTED)  # the folder was moved or removed
        if _recorder_process(now) != _recorder_process(self.first):
            self._ending = self._ending_from_events(now.events_from)
        elif now.state in FINAL_STATES:
            end = event_log.size(self.run)
            if now.error != INTERRUPTED:  # its keeper recorded the end, a moment before exiting
                until(lambda: not find(*_recorder_process(now)), 5)
            self._ending = event_log.ending_on_disk(self.run, now, end)
        else:
            self._latest = now

    def _ending_from_events(self, end: int) -> Ending:
        """Another start has taken the folder over, so only the events say how this one ended."""
        lost = self._latest.model_copy(update={"state": "interrupted", "error": INTERRUPTED})
        final = event_log.last_event(self.run, self.first.events_from, end)
        if not isinstance(final, FinalEvent):
            return event_log.ending_on_disk(self.run, lost, end)
        known = {"state": "failed" if final.event == "error" else final.event, "error": None}
        return Ending(lost.model_copy(update=known | final.model_dump(include={"global_step"})), final, end)

    def order(self, order: Order) -> None:
        """Return once it has been carried out."""
        now = self.status()
        if now.state in FINAL_STATES:
            return
        if not now.guard_pid or not (guard := self._guard(now)):
            unguarded.carry_out(self.run, now, order)
            return
        stops = order in ("stop", "leave", "force")
        try:
            path = None if moved(self.run, now) else orders.place(self.run.path, now.guard_pid, order)
        except OSError as error:
            if stops:
                _stop_by_signal(guard, now, order)
            elif isinstance(error, FileNotFoundError) and alive(guard):
                raise WoodshedError(f"{self.run.path} was moved or deleted; put it back, or stop the job.") from None
            elif alive(guard):
                raise WoodshedError(f"{self.run.path} can't be written to ({error.strerror}); free it.") from None
            return
        if path is None:
            if order not in ("leave", "force"):  # even a plain stop, since moving the folder back would let it save
                raise WoodshedError(MOVED.format(now.folder))
            _stop_by_signal(guard, now, order)
            return
        # A guard that is itself suspended finds the order when it wakes.
        seconds, pause = (float("inf"), 0.02) if order == "release" else (30, 0.003)
        if not until(lambda: not path.exists() or not alive(guard), seconds, pause) and order in ("pause", "resume"):
            raise WoodshedError(f"The run's guard (process {guard.pid}) does not answer; wake it if it is suspended.")
        if not alive(guard):
            path.unlink(missing_ok=True)
        elif not stops:
            self.status()  # so that what is known stays true even if the folder can't be read later

    def _guard(self, now: Status) -> psutil.Process | None:
        if find(now.pid, now.pid_created) and not find(now.guard_pid, now.guard_created):
            return None
        with suppress(psutil.Error):
            return psutil.Process(now.guard_pid)
        return None


def _spawn_guard() -> "subprocess.Popen[bytes]":
    """Out of reach of the terminal's Ctrl-C, and of whatever ends the host's own group or job object."""
    attempts: list[dict[str, Any]] = [{"start_new_session": True}]
    if sys.platform == "win32":
        apart = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        attempts = [{"creationflags": apart | subprocess.CREATE_BREAKAWAY_FROM_JOB}, {"creationflags": apart}]
    for options in attempts:
        try:
            pipe = subprocess.PIPE
            return subprocess.Popen(
                guard_argv(), env=guard_environment(), stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, **options
            )
        except OSError as error:
            cause = error.strerror
    raise WoodshedError(f"No process can be started ({cause}); close other programs and try again.")


class GuardConnection(Connection):
    """To a job that this process starts. One thread listens to the guard, and reaps it."""

    poll_seconds = 0.5  # the guard notifies; this is only for Windows, which delivers no Ctrl-C during a wait

    def __init__(self, run: RunFolder, config: GuardConfig) -> None:
        super().__init__(run, Status())
        self._grace = config.timeouts.grace
        self._process = _spawn_guard()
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
                    if "status" in message and not self._launched.is_set():
                        self.first = self._latest = Status.model_validate(message["status"])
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
            self._end_without_guard()
        self._launched.set()
        self._notify()

    def _end_without_guard(self) -> None:
        """The guard was killed, so its duty to leave no process behind falls to the host."""
        unguarded.stop_and_wait(self.run, self._recorded(), self._grace)
        last = self._recorded()
        if last.state not in FINAL_STATES:
            last = last.model_copy(update={"state": "interrupted", "error": INTERRUPTED, "released": False})
        self._ending = event_log.ending_on_disk(self.run, last, event_log.size(self.run))

    def _notify(self) -> None:
        for listener in self.listeners.copy():
            with suppress(RuntimeError):  # its event loop has closed
                listener()

    def _recorded(self) -> Status:
        if (record := recorded(self.run)) and _recorder_process(record) == _recorder_process(self.first):
            self._latest = record
        return self._latest

    def status(self) -> Status:
        def settled() -> bool:
            now = self._recorded()
            return now.state in FINAL_STATES or now.released or exists(now.pid)

        # Between a trainer's death and its guard's verdict, no state would be true.
        known = until(lambda: self._ending or settled(), SETTLE_SECONDS, 0.005)
        if self._ending:
            return self._ending.status
        if self._latest.state in FINAL_STATES or (known and self._process.returncode is None):
            return self._latest
        return self._latest.model_copy(update={"state": "stopping"})

    def ending(self) -> Ending | None:
        return self._ending
