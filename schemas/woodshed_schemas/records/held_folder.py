"""Whether a run's path still leads to the folder that its guard started in."""

import os
import sys
from typing import Literal


class HeldFolder:
    def __init__(self, path: str) -> None:
        self._path = path
        # Held open, so that its number can't go to a new folder. Windows lets nobody move a folder that is in use.
        self._held = None if sys.platform == "win32" else os.open(path, os.O_RDONLY)
        self._identity = None if self._held is None else os.fstat(self._held)

    def whereabouts(self) -> Literal["here", "away", "deleted", "replaced"]:
        """`away` is moved or out of reach, and may come back."""
        if self._held is None or self._identity is None:
            return "here"
        try:
            return "here" if os.path.samestat(self._identity, os.stat(self._path)) else "replaced"
        except OSError:
            pass
        try:
            return "away" if os.fstat(self._held).st_nlink else "deleted"
        except OSError:
            return "away"
