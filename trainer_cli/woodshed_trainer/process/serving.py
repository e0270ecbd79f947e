"""The warm player's process: a request on each line of stdin, answered by events, with the models kept loaded."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import psutil

from woodshed_schemas.errors import Exit
from woodshed_schemas.events import Event, Stopped

from ..families.shelf import Shelf
from ..runtime.awake import awake
from ..runtime.watch import Stop, Watch
from ..runtime.wire import Ending, describe, stop_on_signals
from ..storage.players import registered
from . import commands

_LOOK_SECONDS = 0.2
_SCARCE_BYTES = 2**28  # of unused memory, below which some other program is about to swap


class _Server:
    def __init__(self, write: Callable[[Event], None], idle_seconds: float) -> None:
        self._write = write
        self._idle_seconds = idle_seconds
        self._working = threading.Lock()
        self._idle_since: float | None = None  # None until the first request, which is on its way
        self._shelf = Shelf(keeps=True)

    def answer(self, request: dict[str, Any]) -> None:
        with self._working, awake():
            watch = Watch(self._write, Path(request["stop_file"]))
            stop_on_signals(watch, second_interrupt_forces=False)
            ending = self._ending(request, watch)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # with no work to stop, there is nothing to wait for
            self._write(ending)
            self._idle_since = time.monotonic()

    def _ending(self, request: dict[str, Any], watch: Watch) -> Ending:
        try:
            os.chdir(request["directory"])
            return commands.run(request["command"], request["values"], watch, self._shelf)
        except Stop:
            return Stopped(reason=watch.reason)
        except Exception as error:
            return describe(error)

    def leave_when_due(self, dismissal: Path) -> NoReturn:
        """Only ending the process gives all of its memory back, a GPU's too. The host starts another when it needs."""
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._working:
                if self._idle_since is None:
                    continue
                idle = time.monotonic() - self._idle_since > self._idle_seconds
                if idle or dismissal.exists() or psutil.virtual_memory().available < _SCARCE_BYTES:
                    os._exit(Exit.DONE)


def serve(write: Callable[[Event], None], idle_seconds: float) -> NoReturn:
    """A stop comes as a file, because on Windows a thread that waits on stdin keeps libraries from loading."""
    server = _Server(write, idle_seconds)
    with registered() as dismissal:
        threading.Thread(target=server.leave_when_due, args=(dismissal,), daemon=True).start()
        for line in sys.stdin.buffer:
            server.answer(json.loads(line))
        os._exit(Exit.DONE)  # tearing torch down takes a second
