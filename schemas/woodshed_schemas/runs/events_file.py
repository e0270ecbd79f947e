"""Appends to events.jsonl. Its readers keep their place as an offset, so a byte once written must never move."""

import os
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

from ..files import new_file

_MAX_UNWRITTEN = 200  # lines held in memory while the disk takes none


class EventsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("a+b", buffering=0)
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - 1))
        if self._file.read(1) not in (b"", b"\n"):  # a line cut short by a crash
            self._file.write(b"\n")
        self.size = self._file.seek(0, os.SEEK_END)
        self.unwritten: deque[bytes] = deque()

    def flush(self) -> bool:
        """Write the lines that wait, all or none. Returns whether any were written."""
        if not self.unwritten:
            return False
        data = b"".join(self.unwritten)
        with suppress(OSError):
            end = self._file.seek(0, os.SEEK_END)
            if self._file.write(data) == len(data):
                self.size = max(self.size, end) + len(data)
                self.unwritten.clear()
                return True
            self._file.truncate(end)
        while len(self.unwritten) > _MAX_UNWRITTEN:
            self.unwritten.popleft()
        return False

    def intact(self) -> bool:
        with suppress(OSError):
            found = os.stat(self._path)
            return os.path.samestat(found, os.fstat(self._file.fileno())) and found.st_size >= self.size
        return False

    def restore(self) -> None:
        """Copy it back from the open descriptor. If it was emptied, one blank line stands for what is lost."""
        with new_file(self._path, durable=False) as scratch, scratch.open("wb") as copy:
            lost = self.size - self._file.seek(0, os.SEEK_END)
            if lost > 0:
                copy.write(b"\n".rjust(lost))
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
        restored = self._path.open("a+b", buffering=0)
        self._file.close()
        self._file = restored

    def close(self) -> None:
        self._file.close()
