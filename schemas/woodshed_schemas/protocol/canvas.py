"""What host and trainer must agree on about pictures: which files, what canvas, and where a checkpoint stands."""

import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..userfiles.formats import read_suffixes
from ..userfiles.walking import walk
from .items import Item

UNET_WEIGHTS = "diffusion_pytorch_model.safetensors"


class Canvas(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @property
    def pixels(self) -> int:
        return self.width * self.height

    @property
    def most_levels(self) -> int:
        """A UNet halves both sides between its levels, and can't halve an odd one."""
        both = self.width | self.height
        return (both & -both).bit_length()

    @property
    def levels(self) -> int:
        """The depth that brings the long side down to about 16, and at least the four of the DDPM paper."""
        return min(self.most_levels, max(4, (max(self) - 1).bit_length() - 3))


def canvas_for(resolution: int, aspect: str, items: Iterable[Item]) -> Canvas:
    """The long side is `resolution`, and the short one a multiple of 16. `aspect` is `auto` or like `16:9`."""
    if aspect == "auto":
        ratio = statistics.median(item.width / item.height for item in items if item.width and item.height)
    else:
        across, down = aspect.split(":")
        ratio = int(across) / int(down)
    if abs(ratio - 1) <= 0.01 + 1e-9:
        return Canvas(resolution, resolution)
    exact = resolution / ratio if ratio > 1 else resolution * ratio
    short = max(round(exact / 16) * 16, 64 if resolution >= 64 else 8)
    return Canvas(resolution, short) if ratio > 1 else Canvas(short, resolution)


def saved_canvas(unet: Path) -> Canvas | None:
    """The canvas in a UNet folder's config, if it can be read."""
    try:
        size = json.loads((unet / "config.json").read_text(encoding="utf-8-sig"))["sample_size"]
        height, width = size if isinstance(size, list) else (size, size)
        return Canvas(int(width), int(height))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def picture_files(folder: Path) -> list[Path]:
    """If `frames/` holds any, only those: a tool that cuts up video leaves its rejected frames beside it."""
    suffixes = read_suffixes("pictures")
    for source in (folder / "frames", folder):
        found = [path for path in walk(source) if path.suffix.lower() in suffixes]
        if found:
            return found
    return []
