"""How each variant is meant to be played."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from woodshed_schemas.models.acestep import MAIN_REPO

from ..export_files import model_name

if TYPE_CHECKING:  # a plain export says how to play, and does without torch
    from torch import Tensor


@dataclass(frozen=True)
class Playback:
    steps: int
    guidance: float
    shift: float = 3.0
    dcw: bool = False  # the wavelet correction, which the official app gives to turbo alone

    @property
    def passes(self) -> int:
        """Guidance asks the model twice at each step."""
        return self.steps * (2 if self.guidance > 1 else 1)

    def schedule(self) -> "Tensor":
        """The noise level before each step, from 1 down, and then 0."""
        import torch

        from ...diffusion.shifts import shift

        return shift(torch.linspace(1, 0, self.steps + 1), self.shift)

    def levels(self) -> list[float]:
        """The noise levels that the model is asked about, highest first."""
        return self.schedule()[:-1].tolist()


TURBO = Playback(8, 1.0, dcw=True)
TURBO_SHIFT1 = Playback(8, 1.0, shift=1.0, dcw=True)
BASE = Playback(32, 7.0)
SFT = Playback(50, 7.0)


def variant_playback(model: str, turbo: bool, version: str | None = None) -> Playback:
    """The configs don't tell turbo-shift1 from turbo, nor always SFT from base, so the model's name does."""
    name = Path(model_name(model)).name.lower()
    if turbo:
        return TURBO_SHIFT1 if re.search(r"shift[-_ ]?1(?!\d)", name) else TURBO
    return SFT if version == "sft" or re.search(r"(?<![a-z])(xl)?sft(?![a-z])", name) else BASE


def named_playback(model: str) -> Playback:
    """Where the model itself is not at hand."""
    name = model_name(model)
    return variant_playback(name, turbo=name == MAIN_REPO or "turbo" in name.lower())
