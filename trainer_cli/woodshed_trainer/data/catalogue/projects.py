"""Telling the files that a DAW keeps for itself from the mixes that were bounced out of it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.userfiles.walking import is_readable

_PACKAGES = (".logicx", ".band")
PROJECT_FILES = (
    ".als", ".flp", ".rpp", ".ptx", ".ptf", ".cpr", ".npr", ".song", ".bwproject", ".ardour", ".cwp", *_PACKAGES,
)  # fmt: skip
# Pro Tools, Logic, Ableton, Cubase, Reaper, Studio One, FL Studio, Bitwig and Ardour, in a project's own folder.
_INNER_FOLDERS = {
    "audio files", "fade files", "rendered files", "freeze files", "freeze", "samples", "audio", "edits", "media",
    "cache", "recorded", "recordings", "sliced audio", "bounce", "interchange",
}  # fmt: skip
# These are no one else's, so they tell a project even if its own file was not copied.
_UNMISTAKABLE = re.compile(r"samples/(recorded|processed|imported)/|freeze( files)?/")
_REAPER_TAKE = re.compile(r"\d\d-.*\d{6}_\d{4}|.*-glued")  # which Reaper puts right beside the project


class Projects:
    def __init__(self) -> None:
        self._known: dict[Path, bool] = {}

    def holding(self, path: Path, depth: int) -> Path | None:
        """The folder of the project that the file is an inside of, among the `depth` folders above it."""
        for folder in reversed(path.parents[:depth]):
            within = path.relative_to(folder).as_posix().casefold()
            if folder.suffix.lower() in _PACKAGES or _UNMISTAKABLE.match(within):
                return folder
            first, slash, _ = within.partition("/")
            if (first in _INNER_FOLDERS if slash else _REAPER_TAKE.match(first)) and self._is_project(folder):
                return folder
        return None

    def _is_project(self, folder: Path) -> bool:
        if folder not in self._known:
            self._known[folder] = folder.name.endswith(" Project")  # as Ableton names them
            with suppress(OSError):
                names = os.listdir(folder) if is_readable(folder) else []
                self._known[folder] |= any(name.lower().endswith(PROJECT_FILES) for name in names)
        return self._known[folder]
