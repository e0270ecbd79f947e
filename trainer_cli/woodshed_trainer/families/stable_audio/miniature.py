"""Random weights in the small model's shape, for demos and tests: a step takes milliseconds."""

from pathlib import Path

from .synthetic import Dimensions, write_checkpoint

MINIATURE = Dimensions(
    width=64,
    depth=2,
    memory_tokens=4,
    channels=16,
    coder_width=32,
    coder_depth=2,
    text_width=32,
    text_depth=1,
    text_tokens=128,
    vocabulary=260,
)


def write_miniature(folder: Path) -> Path:
    return write_checkpoint(folder / "stable-audio-miniature", MINIATURE)
