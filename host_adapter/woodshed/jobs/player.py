"""The warm player: `sample` and `compare` from one trainer process, which keeps its models loaded."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, Unpack

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import Written

from .commands import Answer, CommandStopped, OnEvent, answer_of
from .keywords import Place, SampleKeywords
from .launch import trainer_argv, trainer_environment
from .listening import sample_values
from .options import Cancel, check_callback
from .warm_child import WarmChild

_LOOK_SECONDS = 0.1


def _read_once(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that say where a trainer reads and computes, which it can't be told again."""
    return {name: value for name, value in environment.items() if name.startswith(("WOODSHED_", "HF_", "CUDA_"))}


class Player:
    """Its takes equal those of `woodshed.sample` to the bit. Any thread may call it, and the calls take turns.

    Its process starts with the first call. It leaves after `idle_minutes` without one, when a run begins, and with
    this process. The call after that, or after a crash, starts another.
    """

    def __init__(self, python: Place | None = None, *, idle_minutes: float = 10) -> None:
        if not (isinstance(idle_minutes, int | float) and idle_minutes >= 0):
            raise SettingsError(f"idle_minutes can't be {idle_minutes!r}; give 0 or more.", "idle_minutes")
        self._python = python
        self._argv = [*trainer_argv(python), "--serve", str(60 * idle_minutes)]
        self._turn = threading.Lock()
        self._child: WarmChild | None = None
        self._closings = 0
        self._finalizer: Callable[[], object] = lambda: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        """Of its process, while it has one."""
        child = self._child
        return child.process.pid if child and child.alive else None

    def sample(self, *, on_event: OnEvent = None, cancel: Cancel = None, **request: Unpack[SampleKeywords]) -> Written:
        """As `woodshed.sample`."""
        values = sample_values(request, self._python, on_event, cancel)
        return self.ask("sample", values, Written, on_event=on_event, cancel=cancel)

    def close(self) -> None:
        """End its process, and with CommandStopped any call that is under way or waiting."""
        self._closings += 1
        child = self._child
        if child:
            child.close()

    def ask(
        self,
        command: str,
        values: Mapping[str, Any],
        answer: type[Answer],
        *,
        on_event: OnEvent = None,
        env: Mapping[str, str] | None = None,
        cancel: Cancel = None,
    ) -> Answer:
        """As `commands.ask`. If the folders that it may read have changed, a new process answers."""
        check_callback(on_event)
        closings = self._closings

        def stopped() -> bool:
            return self._closings != closings or bool(cancel and cancel.is_set())

        with self._taking_turn(command, stopped):
            environment = {**trainer_environment(self._python), **(env or {})}
            while not stopped():
                kept = self._child
                child = self._child_with(environment)
                if self._closings != closings:  # `close` came too early to see this process
                    child.close()
                ending = child.ask(command, values, on_event, cancel)
                # One that was kept may have left just as the request was sent, and then a new one is asked.
                if ending or child.heard or child is not kept:
                    return answer_of(command, ending, answer, stopped(), child.exited)
        raise CommandStopped.before(command)

    @contextmanager
    def _taking_turn(self, command: str, stopped: Callable[[], bool]) -> Iterator[None]:
        while not self._turn.acquire(timeout=_LOOK_SECONDS):
            if stopped():
                raise CommandStopped.before(command)
        try:
            yield
        finally:
            self._turn.release()

    def _child_with(self, environment: Mapping[str, str]) -> WarmChild:
        child = self._child
        if child and child.alive and _read_once(child.environment) == _read_once(environment):
            return child
        self._finalizer()
        self._child = WarmChild(self._argv, environment)
        self._finalizer = weakref.finalize(self, self._child.close)
        return self._child
