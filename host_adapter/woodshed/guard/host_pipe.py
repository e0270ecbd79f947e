"""What the guard tells the host that started it."""

import json
import threading
from collections import deque
from contextlib import suppress

from woodshed_schemas.runs.recorder import Fields


class HostPipe:
    """The guard's stdout: the status at each change of state, an empty line for new events, and a final message.

    A thread does the writing, so a host that is suspended or dead holds nothing up.
    """

    def __init__(self) -> None:
        self._due = threading.Event()
        self._messages: deque[Fields] = deque()
        self._closing = False
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def notify(self) -> None:
        self._due.set()

    def send(self, message: Fields) -> None:
        self._messages.append(message)
        self.notify()

    def close(self) -> None:
        self._closing = True
        self.notify()
        self._thread.join(5)

    def _write(self) -> None:
        with suppress(OSError), open(1, "wb", closefd=False) as pipe:
            while self._messages or not self._closing:
                self._due.wait()
                self._due.clear()
                while self._messages:
                    pipe.write(json.dumps(self._messages.popleft()).encode() + b"\n")
                pipe.write(b"\n")
                pipe.flush()
