"""The pictures and settings of `woodshed demo images`: a model of small photographs learns to draw sunsets."""

import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

SETTINGS = {
    "model": "google/ddpm-cifar10-32",
    "steps": 80,
    "batch_size": 8,
    "lr": 2e-4,
    "holdout": 4,
    "validate_every": 20,
    "preview_every": 80,
    "preview_steps": 15,
    "preview_count": 9,
    "keep_checkpoints": 1,
}
_COUNT = 68
_SIDE = 256


def write_pictures(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(_COUNT):
        sunset(random.Random(number)).save(folder / f"sunset {number + 1:02}.png")


def sunset(chance: random.Random) -> Image.Image:
    """A yellow sun in a violet and orange sky, behind dark hills."""
    high = (chance.randint(60, 120), 20, chance.randint(110, 160))
    low = (255, chance.randint(90, 150), 40)
    picture = ImageOps.colorize(Image.linear_gradient("L").resize((_SIDE, _SIDE)), high, low, whitepoint=190)
    draw = ImageDraw.Draw(picture)
    draw.circle((chance.randint(60, 196), chance.randint(80, 140)), chance.randint(32, 48), fill=(255, 240, 130))
    ridge = [(x, chance.randint(160, 220)) for x in range(0, _SIDE + 1, 64)]
    draw.polygon([*ridge, (_SIDE, _SIDE), (0, _SIDE)], fill=(25, 15, 50))
    return picture
