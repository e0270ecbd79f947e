"""The process of a warm player, which answers one request after another."""

import json
import os
import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from woodshed_schemas.events import Event
from woodshed_schemas.scratch import temporary_folder

from .child import Ending, Exited, child_process, events_of, last_line, tell
from .commands import OnEvent

_LOOK_SECONDS = 0.1
_GRACE_SECONDS = 3  # for it to end by itself; nothing is lost by a kill
_STOP_SECONDS = 20  # a pass on a CPU may take so long, and to kill it would cost its loaded models


class WarmChild:
    """However it ends, by its own choice too, a thread clears up after it."""

    def __init__(self, argv: list[str], environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.exited = Exited()  # known once it has gone
        self.heard = False  # whether it has said anything of the latest request
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._ending = threading.Event()
        with ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            scratch = stack.enter_context(temporary_folder())
            self._stop_file = scratch / "stop"
            self.process = stack.enter_context(
                child_process(
                    argv, environment, None, log=self._log, scratch=scratch, grace=_GRACE_SECONDS, cancel=self._ending
                )
            )
            self._reader = threading.Thread(target=self._read, args=(stack.pop_all(),), daemon=True)
        self._reader.start()

    def _read(self, stack: ExitStack) -> None:
        try:
            with suppress(OSError), stack:
                for event in events_of(self.process):
                    self._events.put(event)
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(_GRACE_SECONDS)
                self.exited = Exited(self.process.returncode, last_line(self._log))
        finally:
            self._events.put(None)

    @property
    def alive(self) -> bool:
        return not self._ending.is_set() and self.process.poll() is None

    def ask(
        self, command: str, values: Mapping[str, Any], on_event: OnEvent, cancel: threading.Event | None
    ) -> Ending | None:
        """None if the process ended without an answer."""
        self.heard = False
        self._stop_file.unlink(missing_ok=True)
        request = {"command": command, "values": values, "directory": os.getcwd(), "stop_file": self._stop_file}
        try:
            tell(self.process, json.dumps(request, default=str).encode() + b"\n")
            while not (cancel and cancel.is_set()):
                with suppress(queue.Empty):
                    event = self._events.get(timeout=_LOOK_SECONDS)
                    if event is None or isinstance(event, Ending):
                        return event
                    self.heard = True
                    if on_event:
                        on_event(event)
        except Exception:  # from the callback
            self._stop()
            raise
        except BaseException:
            self.close()
            raise
        return self._stop()

    def _stop(self) -> Ending | None:
        """End the request, so that the next one gets none of its events. A process that won't stop is ended."""
        deadline = time.monotonic() + _STOP_SECONDS
        try:
            self._stop_file.write_text("stop")
            while True:
                event = self._events.get(timeout=max(0, deadline - time.monotonic()))
                if event is None or isinstance(event, Ending):
                    return event
        except (OSError, queue.Empty):
            self.close()
            return None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._ending.set()
        if threading.current_thread() is not self._reader:  # a garbage collection may run on any thread
            self._reader.join()
