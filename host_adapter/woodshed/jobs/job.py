"""The handle on one job, the same whether this process started it or found it."""

import inspect
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, Unpack

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.events import FINAL, Event, parse_event
from woodshed_schemas.runs.folder import RunFolder, State, Status

from . import event_log
from .connection import Connection
from .keywords import Place
from .options import NOT_AWAITED, Cancel, JobKeywords, OnEvent
from .result import Result, result_of
from .saving import save_now

_SLICE_SECONDS = 0.25  # waits are short, because Windows delivers no Ctrl-C during one
_CALLBACK_SECONDS = 3.0  # how long `close` waits for one call of `on_event`
# Adjusting starts another job, so whoever started or found this one says how.
Adjust = Callable[["Job", Place, dict[str, Any], Cancel], "Job"]


class Job:
    """Every method may be called from any thread, at any time, any number of times."""

    def __init__(self, connection: Connection, *, owned: bool, on_event: OnEvent | None, adjust: Adjust) -> None:
        self._connection = connection
        self._owned = owned
        self._adjust = adjust
        self._calls = 0  # of `on_event`, so far
        self._callback_error: BaseException | None = None
        self._callback_thread = (
            threading.Thread(target=self._call_back, args=(on_event,), daemon=True) if on_event else None
        )
        if self._callback_thread:
            self._callback_thread.start()

    def __repr__(self) -> str:
        return f"<Job {self.run.path}: {self.state}>"

    @property
    def run(self) -> RunFolder:
        return self._connection.run

    @property
    def status(self) -> Status:
        return self._connection.status()

    @property
    def state(self) -> State:
        return self.status.state

    @property
    def progress(self) -> float:
        """Of the whole job, from 0 to 1."""
        return self.status.progress

    @property
    def pid(self) -> int | None:
        """The trainer's. A pause that gives the memory back ends in a new one."""
        return self.status.pid

    def pause(self, release: bool = False) -> None:
        """Return once every process is frozen or, with `release`, once the trainer has saved and exited."""
        self._connection.order("release" if release else "pause")

    def resume(self) -> None:
        """Carry on after either kind of pause. A job that has ended needs `woodshed.resume`."""
        self._connection.order("resume")

    def save(self, timeout: float | None = None) -> Path | None:
        """Write a checkpoint after the current clip, and return it. The job carries on. Raises TimeoutError.

        A job that is still preparing answers as its steps begin, and a paused one wakes for as long as it takes.
        One that has ended gives its newest checkpoint, or None.
        """
        return save_now(self._connection, timeout)

    def stop(self, after_epoch: bool = False, force: bool = False) -> None:
        """Ask the trainer to save and leave, and return without waiting for it.

        A repeated stop ends a trainer that ignored the first, yet lets a healthy one finish its clip and
        its save. `force` kills whatever is left after 3 s.
        """
        self._connection.order("force" if force else "after_epoch" if after_epoch else "stop")

    def adjust(self, out: Place, *, cancel: Cancel = None, **changes: Unpack[JobKeywords]) -> "Job":
        """Finish the epoch, save, and continue in `out` with the changes. Returns the new job once it has started.

        The new job keeps this one's host options, such as `python` and `env`, unless they are among the changes.
        """
        return self._adjust(self, out, dict(changes), cancel)

    def wait(self, timeout: float | None = None) -> Result:
        """Return when no process of the job is left. Raises TimeoutError, or whatever `on_event` raised."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        ending = self._await_ending(deadline)
        while ending and (thread := self._busy_callback()) and (left := deadline - time.monotonic()) > 0:
            thread.join(min(left, _SLICE_SECONDS))
        if ending is None or self._busy_callback():
            raise TimeoutError(f"{self.run.path} has not ended within {timeout:g} s.")
        if self._callback_error:
            raise self._callback_error
        return result_of(self.run, ending.status, ending.final)

    def _await_ending(self, deadline: float = math.inf) -> event_log.Ending | None:
        wakeup = threading.Event()
        with self._listening(wakeup.set):
            while not (ending := self._connection.ending()) and (left := deadline - time.monotonic()) > 0:
                wakeup.wait(min(left, _SLICE_SECONDS))
                wakeup.clear()
        return ending

    def _busy_callback(self) -> threading.Thread | None:
        thread = self._callback_thread
        return thread if thread and thread.is_alive() and thread is not threading.current_thread() else None

    def events(self) -> Iterator[Event]:
        """Every event of this job from its first, ending with exactly one `done`, `stopped` or `error`."""
        wakeup = threading.Event()
        with self._listening(wakeup.set):
            for event in self._poll():
                if event is not None:
                    yield event
                else:
                    wakeup.wait(self._connection.poll_seconds)
                    wakeup.clear()

    async def aevents(self) -> AsyncIterator[Event]:
        """`events` for asyncio. It takes no thread."""
        import asyncio

        loop = asyncio.get_running_loop()
        wakeup = asyncio.Event()
        with self._listening(lambda: loop.call_soon_threadsafe(wakeup.set)):
            for event in self._poll():
                if event is not None:
                    yield event
                    await asyncio.sleep(0)  # a long backlog must not starve the loop
                else:
                    timer = loop.call_later(self._connection.poll_seconds, wakeup.set)
                    await wakeup.wait()
                    timer.cancel()
                    wakeup.clear()

    def _poll(self) -> Iterator[Event | None]:
        """The events, with None whenever there is nothing to do but wait."""
        origin = self._connection.first.folder
        if origin == str(self.run.path):
            return self._read_events()
        return (event and self.run.relocated(event, origin) for event in self._read_events())

    def _read_events(self) -> Iterator[Event | None]:
        at = self._connection.first.events_from
        while True:
            ending = self._connection.ending()
            try:
                events, after = event_log.read(self.run, at, ending.end_offset if ending else event_log.size(self.run))
            except OSError:  # out of descriptors for now
                yield None
                continue
            if not ending and (events and events[-1].event in FINAL):
                # What follows may be a later start's, so read on only once this one's end is known.
                yield from events[:-1]
                while not self._connection.ending():
                    yield None
            else:
                yield from (event for event in events if event.event not in FINAL)
            if after == at:
                if ending:
                    break
                yield None
            at = after
        # A folder that was taken away hands back all that it held.
        unread = ending.rest[max(0, at - ending.end_offset) :]
        yield from (event for event in map(parse_event, unread.splitlines()) if event and event.event not in FINAL)
        yield ending.final

    @contextmanager
    def _listening(self, listener: Callable[[], object]) -> Iterator[None]:
        self._connection.listeners.add(listener)
        try:
            yield
        finally:
            self._connection.listeners.discard(listener)

    def _call_back(self, on_event: OnEvent) -> None:
        try:
            for event in self.events():
                self._calls += 1
                answer = on_event(event)
                if inspect.iscoroutine(answer):  # such as from a lambda around an async function
                    answer.close()
                    raise WoodshedError(NOT_AWAITED)
        except BaseException as error:
            self._callback_error = error
            self._connection.order("leave")

    def close(self) -> None:
        """Stop the job if it still runs, and wait until it is gone. Ctrl-C meanwhile forces it."""
        try:
            self._connection.order("leave")
            self._await_ending()
        except KeyboardInterrupt:
            self.stop(force=True)
            self._await_ending()
            raise
        while thread := self._busy_callback():
            calls = self._calls
            thread.join(_CALLBACK_SECONDS)
            if thread.is_alive() and self._calls == calls:  # blocked, perhaps on whoever is closing the job
                self._callback_thread = None
        if self._callback_error:
            raise self._callback_error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Leaves no process behind, unless the job was detached or attached to."""
        if self._owned:
            self.close()
