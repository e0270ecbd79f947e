"""Whether a run's path still leads to the folder that its job started in."""

import os
import sys
from pathlib import Path
from typing import Literal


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

    def enter(self) -> None:
        """Make it the working folder, wherever it now lies."""
        if sys.platform != "win32" and self._held is not None:
            os.fchdir(self._held)
