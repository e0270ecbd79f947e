"""What the two halves of the assistant app's bridge share: the script under its flags, and `train_ddpm`."""

import json
import os
from pathlib import Path
from typing import Any

from ..protocol.canvas import UNET_WEIGHTS, Canvas
from ..settings import DdpmSettings
from ..settings.changes import Change, settings_with
from .migrations import migrated

# The app's users expect every picture to be trained on, so some are held out only where they won't be missed.
FEWEST_FOR_HOLDOUT = 50
_RESUMABLE = ("unet/config.json", f"unet/{UNET_WEIGHTS}", "optimizer.bin", "scheduler.bin")
# A run may change these, but the app has no way to give them.
_NOT_THE_APPS = ("holdout", "seed", "flip", "ema_decay", "skip")


def is_resumable(checkpoint: Path) -> bool:
    """Whether it holds all of Accelerate's layout."""
    return all((checkpoint / name).is_file() and (checkpoint / name).stat().st_size for name in _RESUMABLE)


def saved_state(checkpoint: Path) -> dict[str, Any]:
    """Its state.json; nothing for another trainer's checkpoint. Whether it is damaged is the trainer's to find."""
    try:
        return dict(json.loads((checkpoint / "state.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def starting(canvas: Canvas, pictures: int, pretrained: Path | str | None = None) -> dict[str, Any]:
    """The settings that begin a run."""
    return {
        "model": str(pretrained or "ddpm"),
        "width": canvas.width,
        "height": canvas.height,
        "holdout": None if pictures >= FEWEST_FOR_HOLDOUT else 0,
    }


def resuming(checkpoint: Path, canvas: Canvas) -> dict[str, Any]:
    """The settings that carry on from a checkpoint of that canvas, whichever trainer wrote it."""
    values = starting(canvas, 0) | {"accept_changed_data": True}
    state = saved_state(checkpoint)
    before = migrated(state.get("settings", {}), state.get("format_version", 1))
    model = before.get("model", "ddpm")
    # The checkpoint has every weight. The model that it began from is only the "before" of a comparison.
    gone = os.path.isabs(model) and not Path(model, "model_index.json").is_file()
    carried = {*settings_with(DdpmSettings, Change.FIXED), *_NOT_THE_APPS} - {"family"}
    return values | {name: before[name] for name in before if name in carried} | {"model": "ddpm" if gone else model}
