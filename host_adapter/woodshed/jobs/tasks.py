"""Work other than training that takes too long for a request. It takes turns, shows progress and can be cancelled."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from woodshed_schemas.errors import WoodshedError, first_line
from woodshed_schemas.events import Event, Note, Phase, Warn

from .queue import Ahead

# Each lane runs one task at a time. A heavy task loads a model, so it also takes turns with training.
Lane = Literal["heavy", "scan", "short", "convert"]

_FIRST_LOOK_SECONDS = 0.1  # between a heavy task's looks at the runs, which grow rarer as it waits
_LOOK_SECONDS = 2.0
_REMEMBERED = 200  # tasks that have ended


@dataclass(eq=False)
class Task:
    key: str  # says what the work is, so that every tab finds the same task
    title: str
    lane: Lane
    typed: dict[str, str]  # into the form that began it
    state: Literal["waiting", "running", "done", "failed", "cancelled"] = "waiting"
    blocking_run: Ahead | None = None  # the run that it waits for
    phase: Phase | None = None
    latest_note: str = ""  # such as a download's size, or how long the work will take
    warnings: list[str] = field(default_factory=list)
    result: Any = None
    error: WoodshedError | None = None
    cancel: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def active(self) -> bool:
        return self.state in ("waiting", "running")

    def outcome(self) -> Any:
        """Wait for its end, and return its result or raise its error."""
        self.ended.wait()
        if self.state == "cancelled":
            raise WoodshedError(f"{self.title} was cancelled; ask for it again.")
        if self.error:
            raise self.error
        return self.result

    def note(self, event: Event) -> None:
        if isinstance(event, Phase):
            self.phase = event
        elif isinstance(event, Note):
            self.latest_note = event.message
        elif isinstance(event, Warn):
            self.warnings.append(event.message)


class Tasks:
    def __init__(self, training: Callable[[], Ahead | None]) -> None:
        """`training` names a run that is using the machine, if there is one."""
        self._training = training
        self._latest: dict[str, Task] = {}  # by key
        self._line: list[Task] = []  # those that have not ended, in the order of their turns
        self._changed = threading.Condition()

    def get(self, key: str) -> Task | None:
        return self._latest.get(key)

    def active(self, lane: Lane | None = None) -> list[Task]:
        with self._changed:
            return [task for task in self._line if lane in (None, task.lane)]

    def blocking_run(self) -> str | None:
        """The run that the heavy tasks are waiting for."""
        heavy = self.active("heavy")
        run = heavy[0].blocking_run if heavy else None
        return run.name if run else None

    def start(
        self, key: str, title: str, lane: Lane, work: Callable[[Task], object], typed: dict[str, str] | None = None
    ) -> Task:
        """If that work is already under way, its task is returned instead."""
        with self._changed:
            task = self._latest.get(key)
            if task and task.active and not task.cancel.is_set():
                return task
            self._latest.pop(key, None)
            for old in [old for old in self._latest.values() if not old.active][:-_REMEMBERED]:
                del self._latest[old.key]
            task = self._latest[key] = Task(key, title, lane, typed or {})
            self._line.append(task)
        threading.Thread(target=self._carry_out, args=(task, work), daemon=True).start()
        return task

    def cancel(self, key: str) -> None:
        with self._changed:
            task = self._latest.get(key)
            if task:
                task.cancel.set()
            self._changed.notify_all()

    def close(self) -> None:
        """Return once no task's trainer is left."""
        while tasks := self.active():  # one may start another as it ends
            for task in tasks:
                self.cancel(task.key)
            tasks[0].ended.wait()

    def _carry_out(self, task: Task, work: Callable[[Task], object]) -> None:
        try:
            self._await_turn(task)
            if not task.cancel.is_set():
                task.state = "running"
                task.result = work(task)
        except (WoodshedError, OSError) as error:
            task.error = error if isinstance(error, WoodshedError) else WoodshedError(f"{error}; mend that.")
        except Exception as error:
            traceback.print_exception(error)
            task.error = WoodshedError(f"Woodshed failed ({first_line(error)}); its terminal has the details.")
        with self._changed:
            task.state = "cancelled" if task.cancel.is_set() else "failed" if task.error else "done"
            self._line.remove(task)
            self._changed.notify_all()
        task.ended.set()

    def _await_turn(self, task: Task) -> None:
        with self._changed:
            self._changed.wait_for(lambda: task.cancel.is_set() or self.active(task.lane)[0] is task)
        pause = _FIRST_LOOK_SECONDS
        while task.lane == "heavy":
            task.blocking_run = self._training()
            if task.blocking_run is None or task.cancel.wait(pause):
                return
            pause = min(1.2 * pause, _LOOK_SECONDS)
