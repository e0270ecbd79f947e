"""The trainer's line to the outside: events go out, and requests to stop come in."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from woodshed_schemas.events import REQUESTED, Event, Note, Phase, Warn
from woodshed_schemas.runs.folder import AFTER_EPOCH


class Stop(BaseException):
    """Unwinds work that may be abandoned. Not an Exception, so that no fallback swallows it."""


class Clock:
    """Seconds of this process's life, less the time it spent frozen by a pause or a closed lid.

    A frozen process gets no notice of it. So a thread looks at the time often, and a gap between
    two looks in which no CPU time passed was a freeze.
    """

    _SAMPLE_SECONDS = 0.1

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wall = time.monotonic()
        self._cpu = time.process_time()
        self._active = 0.0
        threading.Thread(target=self._keep_sampling, daemon=True, name="clock").start()

    def _keep_sampling(self) -> None:
        while True:
            time.sleep(self._SAMPLE_SECONDS)
            self.now()

    def now(self) -> float:
        with self._lock:
            wall = time.monotonic()
            cpu = time.process_time()
            gap = wall - self._wall
            self._active += gap if gap < 5 * self._SAMPLE_SECONDS else min(gap, cpu - self._cpu + self._SAMPLE_SECONDS)
            self._wall = wall
            self._cpu = cpu
            return self._active


now = Clock().now


class Watch:
    """Reports progress, and says when to stop. With no arguments it is silent and never stops."""

    def __init__(self, emit: Callable[[Event], None] = lambda event: None, stop_file: Path | None = None) -> None:
        self.emit = emit
        self.stop_file = stop_file
        self.deadline: float | None = None  # on the clock of `now`
        self.reason = ""  # why a stop is due; set by a signal handler too
        # Where ranks work in step, they must stop in step: this turns one rank's wish into everyone's.
        self.agree: Callable[[bool], bool] = bool
        self.warnings: list[str] = []
        self.file_warnings: list[str] = []  # those of them that are about single files, and may be very many
        self._stoppable = True
        self._phase = ("", 0)
        self._began = 0.0
        self._began_at = 0.0
        self._said = 0.0

    def note(self, message: str) -> None:
        self.emit(Note(message=message))

    def warn(self, message: str, *, of_file: bool = False) -> None:
        """Said once, however often it comes up."""
        if message not in self.warnings:
            self.warnings.append(message)
            if of_file:
                self.file_warnings.append(message)
            self.emit(Warn(message=message))

    def phase(self, name: str, done: float, total: float, detail: str = "") -> None:
        """Report progress with the time left. Call it freely: it speaks five times a second at most."""
        moment = now()
        if (name, round(total)) != self._phase or done <= self._began_at:
            self._phase = (name, round(total))
            self._began = moment
            self._began_at = done
        elif done < total and moment - self._said < 0.2:
            return
        self._said = moment
        gained = done - self._began_at
        left = max(0.0, (moment - self._began) / gained * (total - done)) if gained else None
        self.emit(Phase(phase=name, done=round(done), total=round(total), detail=detail, seconds_left=left))

    def stop_due(self, *, epoch_over: bool = False) -> bool:
        if not self.reason:
            if self.deadline is not None and now() >= self.deadline:
                self.reason = "the time limit was reached"
            elif (request := self._request()) is not None and (request != AFTER_EPOCH or epoch_over):
                self.reason = REQUESTED
        return self.agree(bool(self.reason))

    def check(self) -> None:
        """Raise Stop if one is due. Call it between files, tiles and sampling steps."""
        if self._stoppable and self.stop_due():
            raise Stop

    @contextmanager
    def unstoppable(self) -> Iterator[None]:
        """Within this, `check` lets the work go on."""
        self._stoppable = False
        try:
            yield
        finally:
            self._stoppable = True

    def _request(self) -> str | None:
        if self.stop_file is None:
            return None
        try:
            text = self.stop_file.read_bytes()
            if not text:  # some callers create the file and only then write `after_epoch` into it
                time.sleep(0.25)
                text = self.stop_file.read_bytes()
        except OSError:
            return None
        return text.decode("ascii", "ignore").replace("\0", "").strip()
