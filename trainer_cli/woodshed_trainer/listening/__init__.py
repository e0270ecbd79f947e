"""Choosing by ear: playing, comparing and exporting any step that a run has kept."""
