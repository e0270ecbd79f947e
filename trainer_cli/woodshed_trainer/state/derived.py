"""best/ and the previews lie outside the checkpoint, so a resume checks them against its history."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.files import new_file, new_folder, rename, replace_folder
from woodshed_schemas.runs.folder import STEP_FILE, RunFolder

from .checkpoints import checksum, checksums, weights_checksum
from .history import History, PreviewFile

# best/ as the newest checkpoint knows it, from when a later step replaces it until the next checkpoint.
_SAVED_BEST = ".saved-best"
_UNUSED_BEST = "unused-best"


def newest_best(run: RunFolder) -> Path:
    return run.waiting_best if run.waiting_best.is_dir() else run.best


def drop_waiting_best(run: RunFolder) -> None:
    shutil.rmtree(run.waiting_best, ignore_errors=True)


def place_waiting_best(run: RunFolder) -> None:
    with suppress(PermissionError):
        if run.waiting_best.is_dir():
            replace_folder(run.waiting_best, run.best)


def record_best(run: RunFolder, history: History) -> None:
    """Without the README, which its owner may well edit, and the hidden file, which a copy may leave behind."""
    sums = checksums(newest_best(run))
    history.best_files = {name: value for name, value in sums.items() if name not in ("README.md", STEP_FILE)}
    history.best_checksum = None


def keep_saved_best(run: RunFolder) -> None:
    if newest_best(run).is_dir():
        _copy(newest_best(run), run.path / _SAVED_BEST)


def drop_saved_best(run: RunFolder) -> None:
    shutil.rmtree(run.path / _SAVED_BEST, ignore_errors=True)


def restore_best(source: RunFolder, run: RunFolder, history: History) -> bool:
    """Make best/ what the history says it is, from `source` if need be. Where that fails, there is no best/."""
    if not (history.best_kept() and _is_best(run.waiting_best, history)):
        drop_waiting_best(run)
    if history.best_kept():
        for folder in (newest_best(run), run.path / _SAVED_BEST, newest_best(source), source.path / _SAVED_BEST):
            if _is_best(folder, history):
                if folder != newest_best(run):
                    _copy(folder, run.best, if_held=run.waiting_best)
                record_best(run, history)
                return True
    if run.best.exists() and (history.best_kept() or history.best_files or history.best_checksum):
        shutil.rmtree(run.path / _UNUSED_BEST, ignore_errors=True)
        rename(run.best, run.path / _UNUSED_BEST)
    elif history.probes:  # it is of steps after the checkpoint, which are about to be made again
        shutil.rmtree(run.best, ignore_errors=True)
    history.best_files = {}
    history.best_checksum = None
    return history.best_kept() is None


def _is_best(folder: Path, history: History) -> bool:
    with suppress(OSError, ValueError):
        if history.best_files:
            return all(checksum(folder / name) == value for name, value in history.best_files.items())
        for config in folder.rglob("*.json"):  # format 1 knows only the weights
            json.loads(config.read_bytes())
        return any(folder.rglob("*.safetensors")) and history.best_checksum in (None, weights_checksum(folder))
    return False


def _copy(source: Path, target: Path, *, if_held: Path | None = None) -> None:
    with new_folder(target, if_held=if_held) as folder:
        shutil.copytree(source, folder, dirs_exist_ok=True)


def restore_previews(source: RunFolder, run: RunFolder, history: History) -> list[PreviewFile]:
    """Copy from `source` those that the run lacks. Returns those that can't be had, which the history forgets."""

    def have(name: str | None) -> bool:
        if name is None or _is_whole(run.path / name):
            return True
        if not _is_whole(source.path / name):
            return False
        run.previews.mkdir(exist_ok=True)
        with new_file(run.path / name, durable=False) as scratch:
            shutil.copyfile(source.path / name, scratch)
        return True

    lost = [preview for preview in history.previews if not (have(preview.path) and have(preview.spectrogram))]
    history.previews = [preview for preview in history.previews if preview not in lost]
    if any(preview.step == 0 for preview in lost):  # the base model's are made together, where there is none
        history.previews = [preview for preview in history.previews if preview.step]
    return lost


def _is_whole(preview: Path) -> bool:
    """Previews are not synced, so a power cut can leave one short. A WAV states its length, and a PNG its end."""
    try:
        content = preview.read_bytes()
    except OSError:
        return False
    if preview.suffix == ".wav":
        return int.from_bytes(content[4:8], "little") == len(content) - 8
    return content[-8:-4] == b"IEND"
