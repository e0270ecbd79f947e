"""Naming the program that holds a download's lock while it is frozen, as a paused run is."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from woodshed_schemas.runs.folder import RunFolder


def frozen_holder(lock: Path) -> str | None:
    """Words for the frozen process that has the lock's file open, if this user can see one."""
    wanted = os.path.realpath(lock)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() == psutil.STATUS_STOPPED and any(file.path == wanted for file in process.open_files()):
                return _describe(process)
    return None


def _describe(process: psutil.Process) -> str:
    for argument in process.cmdline()[1:]:
        path = Path(process.cwd(), argument)
        # A host gives its trainer the settings' file, and a person gives the script the run's folder.
        if path == RunFolder(path.parent).settings_file:
            path = path.parent
        if os.path.isfile(RunFolder(path).settings_file):
            return f"the paused run {path} (process {process.pid})"
    return f"the paused program {process.name()} (process {process.pid})"
