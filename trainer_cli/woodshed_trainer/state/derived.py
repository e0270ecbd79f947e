"""The previews lie outside the checkpoint, so a resume checks them against its history."""

import shutil
from pathlib import Path

from woodshed_schemas.files import new_file
from woodshed_schemas.runs.folder import RunFolder

from .history import History, PreviewFile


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
