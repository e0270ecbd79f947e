"""The warm player: `sample` and `compare` from one trainer process, which keeps its models loaded."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.events import Done, Error, Stopped
from woodshed_schemas.messages import unpacked
from woodshed_schemas.protocol.requests import Written
from woodshed_schemas.runs.resolve import resolve_sample

from .commands import Answer, CommandStopped, OnEvent, Place, TrainerDied, hub_files
from .launch import trainer_argv, trainer_environment
from .options import check_callback
from .warm_child import Ending, WarmChild

Cancel = threading.Event | None

_LOOK_SECONDS = 0.1


def answer_of(
    command: str, ending: Ending | None, answer: type[Answer], cancelled: bool, code: int | None, last_words: str
) -> Answer:
    if isinstance(ending, Done):
        return answer.model_validate(unpacked(ending.answer))
    if isinstance(ending, Error):
        raise SettingsError(ending.message, ending.argument) if ending.refused else WoodshedError(ending.message)
    if isinstance(ending, Stopped) or cancelled:
        raise CommandStopped(f"Stopped before `{command}` had finished; run it again to carry on.")
    cause = last_words or "it said nothing, so it may have been killed for memory"
    raise TrainerDied(f"The trainer ended with code {code} ({cause})")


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

    def sample(self, *, on_event: OnEvent = None, cancel: Cancel = None, **request: Any) -> Written:
        """As `woodshed.sample`."""
        values = resolve_sample(request, hub_files).model_dump(exclude_unset=True)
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

        with self._taking_turn(stopped):
            environment = {**trainer_environment(self._python), **(env or {})}
            while not stopped():
                kept = self._child
                child = self._child_with(environment)
                if self._closings != closings:  # `close` came too early to see this process
                    child.close()
                ending = child.ask(command, values, on_event, cancel)
                # One that was kept may have left just as the request was sent, and then a new one is asked.
                if ending or child.heard or child is not kept:
                    code = child.process.returncode
                    return answer_of(command, ending, answer, stopped(), code, child.last_words)
        return answer_of(command, Stopped(), answer, True, None, "")

    @contextmanager
    def _taking_turn(self, stopped: Callable[[], bool]) -> Iterator[None]:
        while not self._turn.acquire(timeout=_LOOK_SECONDS):
            if stopped():
                raise CommandStopped("Stopped while waiting for an earlier take.")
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
