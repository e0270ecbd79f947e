"""What a run's events add up to, over all of its starts. Each look reads only the lines that are new."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from woodshed_schemas.events import (
    REQUESTED,
    Done,
    Error,
    Event,
    Note,
    Preview,
    Songs,
    Stopped,
    Validation,
    Warn,
    parse_event,
)
from woodshed_schemas.runs.folder import RunFolder

# A night's run has some hundred thousand of these lines, too many to make a model of each while a page waits.
_STEP = b'{"event": "step"'
_PROGRESS = (_STEP, b'{"event": "pace"', b'{"event": "phase"')


@dataclass(frozen=True)
class LogLine:
    """A line of the run's history."""

    time: float
    text: str


class Timeline:
    def __init__(self) -> None:
        self.offset = 0
        self.last_line = b""
        # By step, since a resume after a crash makes some steps again.
        self.training: dict[int, float] = {}
        self.held_out: dict[int, float] = {}
        self.base_loss: float | None = None
        self.previews: dict[str, Preview] = {}  # by file name
        self.songs: Songs | None = None
        self.warnings: dict[str, None] = {}  # each once, though every start gives the scan's again
        self.history: list[LogLine] = []
        self.retry: dict[str, Any] = {}  # with which the latest start, if it was refused, would be accepted
        self.progress_at = 0  # the offset of the line that `progress` is
        self._progress = b""

    @property
    def progress(self) -> Event | None:
        """The latest phase, step or sign of life within a step."""
        return parse_event(self._progress)

    def add(self, line: bytes) -> None:
        self.offset += len(line)
        self.last_line = line
        if line.startswith(_PROGRESS):
            self._progress = line
            self.progress_at = self.offset - len(line)
            if line.startswith(_STEP):
                self._add_step(line)
        elif event := parse_event(line):
            self._add_event(event)

    def _add_step(self, line: bytes) -> None:
        try:
            step = from_json(line, allow_inf_nan=False)
            number = int(step["global_step"])
            loss = float(step["loss"])
        except (ValueError, KeyError, TypeError):  # cut short by a crash, or a step with no finite loss
            return
        if number <= next(reversed(self.training), 0):
            self._forget_from(number)
        self.training[number] = loss

    def _forget_from(self, first: int) -> None:
        """A crash lost these steps, and they are being made again."""
        self.training = {step: loss for step, loss in self.training.items() if step < first}
        self.held_out = {step: loss for step, loss in self.held_out.items() if step < first}
        self.previews = {name: event for name, event in self.previews.items() if event.global_step < first}

    def _add_event(self, event: Event) -> None:
        match event:
            case Validation() if event.loss is not None:
                self.held_out[event.global_step] = event.loss
                self.base_loss = event.base_loss
            case Preview():
                self.previews[os.path.basename(event.path)] = event
            case Songs():
                self.songs = event
            case Warn():
                self.warnings[event.message] = None
            case Note() | Error():
                self.history.append(LogLine(event.time, event.message))
            case Stopped():
                why = "" if event.reason in ("", REQUESTED) else f", as {event.reason}"
                self.history.append(LogLine(event.time, f"Stopped at step {event.global_step:,}{why}."))
            case Done():
                self.history.append(LogLine(event.time, f"Finished at step {event.global_step:,}."))
        if isinstance(event, Stopped | Error | Done):
            self.retry = event.retry if isinstance(event, Error) else {}
            self._progress = b""


class _Reader:
    def __init__(self, path: Path) -> None:
        self.lock = threading.Lock()
        self._path = path
        self._timeline = Timeline()

    def catch_up(self) -> Timeline:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            known = self._timeline.last_line
            file.seek(self._timeline.offset - len(known))
            if file.read(len(known)) != known:  # another run has taken this one's name
                self._timeline = Timeline()
                file.seek(0)
            for line in file:
                if not line.endswith(b"\n"):  # it is still being written
                    break
                self._timeline.add(line)
        return self._timeline


_reader = lru_cache(maxsize=16)(_Reader)


@contextmanager
def timeline_of(run: RunFolder) -> Iterator[Timeline]:
    """Up to date, and held still while it is looked at."""
    reader = _reader(run.events_file)
    with reader.lock:
        yield reader.catch_up()
