"""Writes a live run's status.json and events.jsonl. A full disk stops neither the run nor the recording."""

import json
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..files import write_text
from .held_folder import HeldFolder

Fields = dict[str, Any]  # an event or a status, as JSON holds it

_MAX_UNWRITTEN = 200  # events held in memory while the disk takes none
_COUNTS = {"step": ("global_step", "total_steps"), "stopped": ("global_step",), "done": ("global_step",)}


def number(fields: Fields, name: str) -> float | None:
    value = fields.get(name)
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= abs(value) < 1e18 else None


class Recorder:
    def __init__(
        self, status_file: Path, events_file: Path, earlier_status: str, on_events: Callable[[], object] = lambda: None
    ) -> None:
        """`earlier_status` is the text that the last start left. `on_events` is called when events were written."""
        self._status_file = status_file
        self._on_events = on_events
        self.folder = HeldFolder(str(status_file.parent))
        self._events = open(events_file, "a+b", buffering=0)  # noqa: SIM115
        self._events.seek(max(0, self._events.seek(0, os.SEEK_END) - 1))
        if self._events.read(1) not in (b"", b"\n"):  # a line cut short by a crash
            self._events.write(b"\n")
        self._written_bytes = self._events.seek(0, os.SEEK_END)
        self._unwritten: deque[bytes] = deque()
        self._published: Fields = {}
        self.status: Fields = {"global_step": 0, "total_steps": 0, "loss": None, "events_from": self._written_bytes}
        with suppress(ValueError, TypeError):  # until its first step, a resumed run stands where it stood
            self._update_status({**json.loads(earlier_status), "event": "step", "seconds_left": None})
        self.status |= {"phase": None, "folder": str(status_file.parent)}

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
        path = self._status_file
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
                self._on_events()
                return
            self._events.truncate(self._written_bytes)
        while len(self._unwritten) > _MAX_UNWRITTEN:
            self._unwritten.popleft()

    def close(self, final: Fields, **status: Any) -> Fields:
        """Record the end, and return all that a host needs to know of it even if the folder is lost."""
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
