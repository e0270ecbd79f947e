"""One trainer process: its pipes, which are always drained, its log, and the cause of its death in words."""

import os
import queue
import re
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

import psutil

from woodshed_schemas.runs.recorder import Fields

from .config import GuardConfig
from .splitter import Splitter
from .tree import OwnTree

_TAIL_BYTES = 4000
_TAIL_LINES = 20
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")
_MISSING_MODULE = re.compile(r"^(?:ModuleNotFoundError|ImportError): (.*)", re.MULTILINE)


class Trainer:
    def __init__(self, config: GuardConfig, tree: OwnTree, spent: float = 0) -> None:
        self._config = config
        self._process = tree.launch(
            config.argv, config.environment | ({config.spent: str(spent)} if config.spent else {})
        )
        self.pid = self._process.pid
        self.created = psutil.Process(self._process.pid).create_time()
        self.bytes_read = 0
        self._tail = b""
        self._logging = threading.Lock()
        self._log(b"")  # so that a quiet run has its log too
        self._inbox: queue.Queue[list[Fields]] = queue.Queue(8)
        # Only stdout carries events. The log quotes users' text, which must not be able to pass for one.
        pipes = ((self._process.stdout, Splitter(config.prefix)), (self._process.stderr, None))
        self._readers = [threading.Thread(target=self._read_pipe, args=pipe, daemon=True) for pipe in pipes]
        for reader in self._readers:
            reader.start()

    def _read_pipe(self, pipe: IO[bytes], splitter: Splitter | None) -> None:
        chunk = b"?"
        with pipe:
            while chunk:
                chunk = pipe.read(65536)
                self.bytes_read += len(chunk)
                pieces = list(splitter.feed(chunk)) if splitter else [chunk]
                text = b"".join(piece for piece in pieces if isinstance(piece, bytes))
                if text:
                    self._log(text)
                events = [piece for piece in pieces if isinstance(piece, dict)]
                if events or not chunk:
                    self._inbox.put(events)

    def _log(self, text: bytes) -> None:
        with self._logging:
            self._tail = (self._tail + text[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            with suppress(OSError), open(self._config.log_file, "ab") as log:
                log.write(text)

    def events(self, seconds: float) -> list[Fields]:
        """The next events to arrive within `seconds`, with all that wait, so that a slow disk is written less often."""
        try:
            arrived = self._inbox.get(timeout=seconds)
        except queue.Empty:
            return []
        return arrived + [fields for _ in range(self._inbox.qsize()) for fields in self._inbox.get()]

    def drained(self) -> bool:
        return not any(reader.is_alive() for reader in self._readers) and self._inbox.empty()

    def exited(self) -> bool:
        return self._process.poll() is not None

    def _signal_name(self) -> str | None:
        code = self._process.returncode
        with suppress(ValueError):
            if code < 0 or (sys.platform != "win32" and code > 128):  # a shell in between reports 128 more
                return signal.Signals(-code if code < 0 else code - 128).name
        return None

    def death(self) -> Literal["clean", "crash", "killed"]:
        code = self._process.returncode
        # Windows has only exit codes, and these are what taskkill, Python and psutil leave.
        ended = sys.platform == "win32" and code in (1, 9, 15) and b"Traceback" not in self._tail
        return "clean" if code == 0 else "killed" if ended or self._signal_name() in _FROM_OUTSIDE else "crash"

    def cause(self) -> str:
        name = self._signal_name()
        code = self._process.returncode
        if name == "SIGKILL":
            return (
                "The trainer was killed (SIGKILL), most often by the system when it runs out of memory; "
                "close other programs or set a lower memory budget, then resume."
            )
        if name:
            return f"The trainer {'was killed' if name in _FROM_OUTSIDE else 'crashed'} ({name}); resume to try again."
        if code == 0:
            return "The trainer exited without saying that it was done; check that python names an interpreter."
        missing = _MISSING_MODULE.findall(self._tail_text())
        if missing:
            return (
                f"The trainer could not import what it needs ({missing[-1].strip()}); "
                f"install Woodshed's dependencies for {self._config.argv[0]}."
            )
        return f"The trainer crashed or was killed, with exit code {code}; see {self._config.log_file}."

    def _tail_text(self) -> str:
        return self._tail.decode("utf-8", "replace")

    def with_tail(self, cause: str) -> str:
        lines = [line for line in self._tail_text().splitlines() if line.strip()][-_TAIL_LINES:]
        return "\n".join([cause, "The log ends:", *lines]) if lines else cause


def missing_outputs(done: Fields, config: GuardConfig) -> list[str]:
    """The paths that a `done` event promises and that hold nothing."""
    named = [done.get(name) for name in ("adapter", "best", "checkpoint", "report")]
    if not (named[0] and isinstance(named[0], str)):
        named[0] = config.adapter
    paths = [Path(config.run, name) for name in named if name and isinstance(name, str)]
    return [str(path) for path in paths if not _has_content(path)]


def _has_content(path: Path) -> bool:
    with suppress(OSError, ValueError):
        files: Iterable[Path] = path.rglob("*") if os.path.isdir(path) else [path]
        return any(file.is_file() and file.stat().st_size for file in files)
    return False
