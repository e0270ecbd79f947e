"""What the app's `resume_from` offers: a checkpoint to continue, or only a pipeline to fine-tune."""

import re
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.canvas import Canvas, saved_canvas
from woodshed_schemas.runs.bridge import is_resumable
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import DdpmSettings


def _is_checkpoint(source: Path) -> bool:
    return bool(re.fullmatch(r"checkpoint-\d+", source.name))


def checkpoint_in(source: Path, canvas: Canvas) -> Path | None:
    """The newest whole checkpoint of that canvas. `source` is a checkpoint, or the folder that holds some."""
    candidates = [source] if _is_checkpoint(source) else RunFolder(source).checkpoints()[::-1]
    return next((path for path in candidates if is_resumable(path) and saved_canvas(path / "unet") == canvas), None)


def pipeline_of(source: Path, canvas: Canvas) -> Path:
    folder = source.parent if _is_checkpoint(source) else source
    if not DdpmSettings.holds_model(folder):
        raise SettingsError(
            f"{source} has no whole checkpoint with a canvas of {canvas}, and {folder} has no saved pipeline to "
            "fine-tune; choose another model to resume from.",
            "resume_from",
        )
    return folder
