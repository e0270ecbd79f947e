"""The best step's adapter. It lies outside the checkpoint, so a resume checks it against the history."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.files import new_folder, rename, replace_folder
from woodshed_schemas.runs.folder import STEP_FILE, RunFolder

from .checkpoints import checksum, checksums, weights_checksum
from .history import History


class Best:
    """It owns the four folders in which that adapter may lie."""

    def __init__(self, run: RunFolder) -> None:
        self.home = run.best
        self.waiting = run.waiting_best  # while another program holds best/
        self._saved = run.path / ".saved-best"  # as the newest checkpoint knows it, once a later step has replaced it
        self._unused = run.path / "unused-best"  # one that the history does not know, put aside for its owner

    @property
    def newest(self) -> Path:
        return self.waiting if self.waiting.is_dir() else self.home

    def drop_waiting(self) -> None:
        shutil.rmtree(self.waiting, ignore_errors=True)

    def place_waiting(self) -> None:
        with suppress(PermissionError):
            if self.waiting.is_dir():
                replace_folder(self.waiting, self.home)

    def record(self, history: History) -> None:
        """Without the README, which its owner may well edit, and the hidden file, which a copy may leave behind."""
        sums = checksums(self.newest)
        history.best_files = {name: value for name, value in sums.items() if name not in ("README.md", STEP_FILE)}
        history.best_checksum = None

    def keep_saved(self) -> None:
        if self.newest.is_dir():
            _copy(self.newest, self._saved)

    def drop_saved(self) -> None:
        shutil.rmtree(self._saved, ignore_errors=True)

    def restore(self, source: "Best", history: History) -> bool:
        """Make best/ what the history says it is, from `source` if need be. Where that fails, there is no best/."""
        has_best = history.best_kept() is not None
        if not (has_best and _is_best(self.waiting, history)):
            self.drop_waiting()
        places = (self.newest, self._saved, source.newest, source._saved)
        found = next((folder for folder in places if has_best and _is_best(folder, history)), None)
        if found:
            if found != self.newest:
                _copy(found, self.home, if_held=self.waiting)
            self.record(history)
            return True
        if self.home.exists() and (has_best or history.best_files or history.best_checksum):
            shutil.rmtree(self._unused, ignore_errors=True)
            rename(self.home, self._unused)
        elif history.probes:  # it is of steps after the checkpoint, which are about to be made again
            shutil.rmtree(self.home, ignore_errors=True)
        history.best_files = {}
        history.best_checksum = None
        return not has_best


def _is_best(folder: Path, history: History) -> bool:
    with suppress(OSError, ValueError):
        if history.best_files:
            return all(checksum(folder / name) == value for name, value in history.best_files.items())
        for config in folder.rglob("*.json"):  # only the weights have a checksum
            json.loads(config.read_bytes())
        return any(folder.rglob("*.safetensors")) and history.best_checksum in (None, weights_checksum(folder))
    return False


def _copy(source: Path, target: Path, *, if_held: Path | None = None) -> None:
    with new_folder(target, if_held=if_held) as folder:
        shutil.copytree(source, folder, dirs_exist_ok=True)
