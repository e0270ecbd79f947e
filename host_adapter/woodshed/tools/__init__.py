"""Woodshed inside an assistant app: tools for a language model, and functions for the app's own executor."""

from .context import Context, ToolAdjustmentRequested, ToolCancelled, ToolExecutionError, bind

__all__ = ["Context", "ToolAdjustmentRequested", "ToolCancelled", "ToolExecutionError", "bind"]
