"""Woodshed inside an assistant app: tools for a language model, and functions for the app's own executor."""

from .app.context import Context, ToolAdjustmentRequested, ToolCancelled, ToolExecutionError, bind
from .app.ddpm import train_ddpm
from .app.music import train_music
from .toolbox import Toolbox

__all__ = [
    "Context",
    "ToolAdjustmentRequested",
    "ToolCancelled",
    "ToolExecutionError",
    "Toolbox",
    "bind",
    "train_ddpm",
    "train_music",
]
