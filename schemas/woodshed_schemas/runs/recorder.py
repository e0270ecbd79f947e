"""Keeps a live run's status.json, events.jsonl and lock. They outlast a full disk, and come back if deleted."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..messages import packed, unpacked
from .events_file import EventsFile
from .held_folder import HeldFolder
from .progress import after_phase, after_steps
from .run_warnings import RunWarnings

Fields = dict[str, Any]  # an event or a status, as JSON holds it

RESTORE_SECONDS = 0.25  # between calls of `restore`
_COUNTS = {"step": ("global_step", "total_steps"), "stopped": ("global_step",), "done": ("global_step",)}
_NO_PHASE_PROGRESS = {"phase_done": 0, "phase_total": 0, "phase_seconds_left": None}


def number(fields: Fields, name: str) -> float | None:
    value = fields.get(name)
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= abs(value) < 1e18 else None


def _version(path: str | Path) -> tuple[int, ...] | None:
    """Changes when the file is replaced, rewritten or made unreadable."""
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode
    return None


def _saved_step(folder: Path) -> int:
    steps = (path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*"))
    return max((int(step) for step in steps if step.isdecimal()), default=0)


class Recorder:
    def __init__(self, status_file: Path, events_file: Path, lock: Any, earlier_status: str) -> None:
        """`lock` is the run's FileLock, already held. `earlier_status` is the text that the last start left."""
        self.folder = HeldFolder(status_file.parent)
        self._status_file = status_file
        self._events = EventsFile(events_file)
        self._warnings = RunWarnings(events_file)
        self._lock = lock
        self._lock_version = _version(lock.lock_file)
        self._status_version: tuple[int, ...] | None = None
        self._seen_damaged = False
        self._published: Fields = {}
        self.status: Fields = {"global_step": 0, "total_steps": 0, "loss": None, "events_from": self._events.size}
        self.status["warnings"] = self._warnings.messages
        self._earlier: Fields = {"state": "stopped"} if self._events.size else {}
        with suppress(ValueError, TypeError, RecursionError):
            self._earlier = unpacked({**json.loads(earlier_status)})
        # Until its first step, a resumed run stands where it stood, but for the steps that a crash lost.
        self.status["progress"] = (
            0.0 if self._earlier.get("state") == "done" else number(self._earlier, "progress") or 0.0
        )
        self._update_status(self._earlier | {"event": "step", "seconds_left": None})
        if self._earlier.get("state") != "done":
            self.status["global_step"] = min(self.status["global_step"], _saved_step(status_file.parent))
        self.status |= {"phase": None, "folder": str(status_file.parent), "folder_inode": self.folder.identity.st_ino}

    def _update_status(self, fields: Fields) -> None:
        kind = fields["event"]
        for name in _COUNTS.get(kind, ()):
            count = number(fields, name)
            if count is not None:
                self.status[name] = int(count)
        if kind == "step":
            self.status |= {name: number(fields, name) for name in ("loss", "seconds_left")} | {"phase": "train"}
            self.status |= _NO_PHASE_PROGRESS
        elif kind == "warning":
            self._warnings.add(fields)
            self.status["warnings"] = self._warnings.messages
        elif kind == "pace":
            seconds = (number(fields, name) or 0 for name in ("clip_seconds", "save_seconds"))
            self.status["clip_and_save_seconds"] = sum(seconds)
        elif kind == "phase" and isinstance(fields.get("phase"), str):
            self.status["phase"] = fields["phase"][:100]
            self.status |= {f"phase_{name}": int(number(fields, name) or 0) for name in ("done", "total")}
            self.status["phase_seconds_left"] = number(fields, "seconds_left")
        self._update_progress()

    def _update_progress(self) -> None:
        """Phases repeat, and a time limit may lengthen the run, but a bar must not go back."""
        status = self.status
        prepared = after_phase(status.get("phase", ""), status["phase_done"], status["phase_total"])
        trained = after_steps(status["global_step"], status["total_steps"])
        status["progress"] = max(status["progress"], prepared, trained)

    def add(self, fields: Fields) -> None:
        self._update_status(fields)
        if number(fields, "time") is None:
            fields["time"] = time.time()
        with suppress(RecursionError):
            self._events.unwritten.append(json.dumps(fields).encode() + b"\n")

    def publish(self, **status: Any) -> bool:
        """Returns whether events were written. Status goes first, so that it is as new as any event that is seen."""
        self.status |= status
        if self.status != self._published and self.folder.location() == "here":
            self._write_status(durable=False)
        return self._events.flush()

    def _write_status(self, durable: bool) -> None:
        path = self._status_file
        text = json.dumps(packed({**self.status, "updated": time.time()}, self.status)) + "\n"
        try:
            self.folder.write_text(path.name, text, durable=durable)
        except OSError:
            # A full disk has no room for a second copy, and Windows won't replace a file that is being read.
            try:
                with self.folder.open(path.name, "r+b") as file:
                    file.write(text.encode().ljust(os.fstat(file.fileno()).st_size))
            except OSError:
                return
        self._published = dict(self.status)
        self._status_version = _version(path)

    def restore(self) -> None:
        """Put back what was deleted or spoilt, once two calls have found it so: `rm -r` must be let finish."""
        status_intact = _version(self._status_file) == self._status_version is not None
        lock_intact = _version(self._lock.lock_file) == self._lock_version and self._lock.is_locked
        events_intact = self._events.intact()
        damaged = not (status_intact and lock_intact and events_intact) and self.folder.location() == "here"
        due = damaged and self._seen_damaged
        self._seen_damaged = damaged and not due
        if due and not status_intact:
            self._write_status(durable=False)
        if due and not events_intact:
            with suppress(OSError):
                self._events.restore()
        if due and not lock_intact:
            with suppress(OSError):
                self._lock.release()
                self._lock.acquire(blocking=False)
                self._lock_version = _version(self._lock.lock_file)

    def refused(self, final: Fields, changes: Fields, *, source: str | None = None, saved: bool = False) -> Fields:
        """The status after a refused resume, which harms nothing and so leaves the run as it stood.

        `source` is the run that was to be carried on, if it is another. `saved` is whether this job trained before.
        """
        final = unpacked(final)
        kinds = {"message": str, "argument": str, "retry": dict}
        refusal = {name: final[name] for name, kind in kinds.items() if isinstance(final.get(name), kind)}
        status = {"refusal": refusal | {"run": source or self.status["folder"], "changes": changes}}
        if saved:
            return status | {"state": "stopped", "error": None}
        if not self._earlier:
            return status | {"state": "failed", "error": refusal.get("message")}
        state = self._earlier.get("state")
        error = self._earlier.get("error")
        return status | {
            "state": state if state in ("done", "stopped", "failed") else "interrupted",
            "error": error if isinstance(error, str) else None,
        }

    def close(self, final: Fields, **status: Any) -> Fields:
        """Record the end, and return all that a host needs to know of it even if the folder is lost."""
        self.add(final)
        self.status |= {**status, "seconds_left": None, **_NO_PHASE_PROGRESS}
        if "cause" in final and isinstance(final["cause"], str | None):
            self.status["cause"] = final["cause"]
        self._events.flush()
        here = self.folder.location() == "here"
        with suppress(OSError):
            if here and not self._events.intact():
                self._events.restore()
        self._events.close()
        self._write_status(durable=True)  # the end must be found wherever the folder turns up
        rest = b"".join(self._events.unwritten).decode()
        return {"status": self.status, "final": final, "end_offset": self._events.size, "rest": rest}
