"""A Job's connection to its run through the run folder alone, so that any process can follow and steer it."""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from woodshed_schemas.errors import WoodshedError, why_unwritten
from woodshed_schemas.files import is_shortage
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder, Status

from ..guard import orders
from ..guard.machine import Order
from ..guard.tree import alive, find, until
from . import event_log, unguarded
from .event_log import Ending
from .status import INTERRUPTED, MOVED, STEADY_SECONDS, moved, out_of_reach, read_status


def recorder_process(record: Status) -> tuple[int | None, float | None]:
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
        with suppress(OSError):  # out of descriptors for now, so what was last known stands
            self._read_folder()

    def _read_folder(self) -> None:
        # Asked first: if they are gone by now, the folder already holds all that they wrote.
        known = self._latest
        processes = (find(known.guard_pid, known.guard_created), find(known.pid, known.pid_created))
        lives = known.state not in FINAL_STATES and any(processes)
        try:
            now = read_status(self.run)
        except WoodshedError:  # the folder was moved or removed, and may come back
            now = None
        if now is None or recorder_process(now) != recorder_process(self.first):
            if not lives:
                self._ending = self._ending_from_events(
                    now.events_from if now and now.pid else event_log.size(self.run)
                )
        elif now.state in FINAL_STATES:
            end = event_log.size(self.run)
            if now.error != INTERRUPTED:  # the end was recorded a moment before the recorder's exit
                until(lambda: not find(*recorder_process(now)), 5)
            self._ending = event_log.ending_on_disk(self.run, now, end)
        else:
            self._latest = now

    def _ending_from_events(self, end: int) -> Ending:
        """The status is lost, or is a later start's by now, so only the events say how this one ended."""
        if self._latest.state in FINAL_STATES:
            return event_log.ending_on_disk(self.run, self._latest, end)
        final = event_log.final_event(self.run, self.first.events_from, end)
        if final:
            return Ending(event_log.ended_by(final, self._latest), final, end)
        lost = self._latest.model_copy(update={"state": "interrupted", "error": INTERRUPTED})
        return event_log.ending_on_disk(self.run, lost, end)

    def order(self, order: Order) -> None:
        """Return once it has been carried out. A passing shortage of descriptors is waited out."""
        deadline = time.monotonic() + STEADY_SECONDS
        while True:
            try:
                return self._give(order)
            except OSError as error:
                if not is_shortage(error) or time.monotonic() > deadline:
                    raise out_of_reach(self.run, error) from error
            time.sleep(0.05)

    def _give(self, order: Order) -> None:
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
            if is_shortage(error):
                raise
            if stops:
                _stop_by_signal(guard, now, order)
            elif isinstance(error, FileNotFoundError) and alive(guard):
                raise WoodshedError(f"{self.run.path} was moved or deleted; put it back, or stop the job.") from None
            elif alive(guard):
                raise WoodshedError(f"{self.run.path} can't be written to {why_unwritten(error)}") from None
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
