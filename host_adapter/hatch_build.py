"""Writes the clone's commit into a wheel, for `woodshed --version`. Both projects build with it."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StampCommit(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        clone = Path(__file__).resolve().parent.parent
        if version == "editable" or not (clone / ".git").exists():
            return
        with suppress(OSError, subprocess.CalledProcessError):
            stamp = Path(self._scratch.name, "COMMIT")
            stamp.write_bytes(subprocess.check_output(["git", "-C", str(clone), "rev-parse", "HEAD"]))
            build_data["force_include"][str(stamp)] = "woodshed/COMMIT"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
