"""The guard's writing: status.json, events.jsonl, and the pipe to its host. A full disk stops none of it."""

import json
import os
import shutil
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from woodshed_schemas.files import write_text

from .config import GuardConfig
from .held_folder import HeldFolder
from .splitter import Fields

_MAX_UNWRITTEN = 200  # events held in memory while the disk takes none
_COUNTS = {"step": ("global_step", "total_steps"), "stopped": ("global_step",), "done": ("global_step",)}


def number(fields: Fields, name: str) -> float | None:
    value = fields.get(name)
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= abs(value) < 1e18 else None


def read_text(path: str | Path) -> str:
    """The file's text, or none. Windows denies a read for the instant in which a file is replaced."""
    for _ in range(50):
        try:
            return Path(path).read_text(encoding="utf-8", errors="replace")
        except PermissionError:
            time.sleep(0.005)
        except OSError:
            break
    return ""


class HostPipe:
    """The guard's stdout: a greeting, an empty line whenever there are new events, and a final message.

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


class Records:
    def __init__(self, config: GuardConfig, host: HostPipe) -> None:
        self._config = config
        self._host = host
        self.folder = HeldFolder(config.run)
        self._events = open(config.events_file, "a+b", buffering=0)  # noqa: SIM115
        self._events.seek(max(0, self._events.seek(0, os.SEEK_END) - 1))
        if self._events.read(1) not in (b"", b"\n"):  # a line cut short by a crash
            self._events.write(b"\n")
        self._written_bytes = self._events.seek(0, os.SEEK_END)
        self._unwritten: deque[bytes] = deque()
        self._published: Fields = {}
        self.status: Fields = {"global_step": 0, "total_steps": 0, "loss": None, "events_from": self._written_bytes}
        with suppress(ValueError, TypeError):
            self._update_status({**json.loads(config.seen_status), "event": "step", "seconds_left": None})
        self.status |= {"phase": None, "folder": config.run}

    def _update_status(self, fields: Fields) -> None:
        kind = fields["event"]
        for name in _COUNTS.get(kind, ()):
            if (count := number(fields, name)) is not None:
                self.status[name] = int(count)
        if kind == "step":
            self.status |= {name: number(fields, name) for name in ("loss", "seconds_left")} | {"phase": "train"}
        elif kind == "pace":
            seconds = (number(fields, name) or 0 for name in ("clip_seconds", "save_seconds"))
            self.status["clip_and_save_seconds"] = sum(seconds)
        elif kind == "phase" and isinstance(fields.get("phase"), str):
            self.status["phase"] = fields["phase"][:100]

    def add(self, fields: Fields) -> None:
        self._update_status(fields)
        if number(fields, "time") is None:
            fields["time"] = time.time()
        with suppress(RecursionError):
            self._unwritten.append(json.dumps(fields).encode() + b"\n")

    def publish(self, **status: Any) -> None:
        """Status first, so that whoever sees an event finds a status at least as new."""
        self._write_status(status, durable=False)
        self._write_events()

    def _write_status(self, changes: Fields, durable: bool) -> None:
        self.status |= changes
        if self.status == self._published or self.folder.whereabouts() == "replaced":
            return
        path = Path(self._config.status_file)
        text = json.dumps({**self.status, "updated": time.time()}) + "\n"
        try:
            write_text(path, text, durable=durable)
        except OSError:
            # A full disk has no room for a second copy, and Windows won't replace a file that is being read.
            try:
                with path.open("r+b") as file:
                    file.write(text.encode().ljust(path.stat().st_size))
            except OSError:
                return
        self._published = dict(self.status)

    def _write_events(self) -> None:
        if not self._unwritten:
            return
        data = b"".join(self._unwritten)
        with suppress(OSError):
            if self._events.write(data) == len(data):
                self._written_bytes += len(data)
                self._unwritten.clear()
                self._host.notify()
                return
            self._events.truncate(self._written_bytes)
        while len(self._unwritten) > _MAX_UNWRITTEN:
            self._unwritten.popleft()

    def close(self, final: Fields, **status: Any) -> Fields:
        """Record the end, and return the final message: all that the host needs even if the folder is lost."""
        self.add(final)
        self._write_events()
        self._events.close()
        self._write_status(status, durable=True)
        return {
            "status": self.status,
            "final": final,
            "end_offset": self._written_bytes,
            "rest": b"".join(self._unwritten).decode(),
        }

    def remove_run(self, final_message: Fields) -> Fields:
        """Take away the folders that this start made. Its events go to the host instead."""
        events = read_text(self._config.events_file) + final_message["rest"]
        remove_created(self._config.created)
        return {**final_message, "end_offset": 0, "rest": events}


def remove_created(folders: list[str]) -> None:
    """The run folder goes whole; its parents go only if nothing else has come to use them."""
    if folders:
        shutil.rmtree(folders[0], ignore_errors=True)
    with suppress(OSError):
        for parent in folders[1:]:
            os.rmdir(parent)
