"""The folder that a job started in, whether or not the run's path still leads to it."""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Literal

from ..files import write_text
from ..scratch import scratch_beside


class HeldFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Held open, so that its number can't go to a new folder. Windows lets nobody move a folder that is in use.
        self._held = None if sys.platform == "win32" else os.open(path, os.O_RDONLY)
        self.identity = os.stat(path) if self._held is None else os.fstat(self._held)

    def location(self) -> Literal["here", "away", "deleted", "replaced"]:
        """`away` is moved or out of reach, and may come back."""
        if self._held is None:
            return "here"
        try:
            return "here" if os.path.samestat(self.identity, os.stat(self._path)) else "replaced"
        except OSError:
            pass
        try:
            return "away" if os.fstat(self._held).st_nlink else "deleted"
        except OSError:
            return "away"

    def open(self, name: str, mode: str) -> IO[bytes]:
        """A file of the folder, wherever that now lies. Its path may lead to another folder at any moment."""
        if self._held is None:
            return (self._path / name).open(mode)
        return open(name, mode, opener=partial(os.open, mode=0o666, dir_fd=self._held))

    def write_text(self, name: str, text: str, *, durable: bool) -> None:
        """`files.write_text`, likewise wherever the folder lies."""
        if self._held is None:
            return write_text(self._path / name, text, durable=durable)
        scratch = scratch_beside(Path(name)).name
        try:
            with self.open(scratch, "xb") as file:
                file.write(text.encode())
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            os.replace(scratch, name, src_dir_fd=self._held, dst_dir_fd=self._held)
            if durable:
                os.fsync(self._held)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(scratch, dir_fd=self._held)
