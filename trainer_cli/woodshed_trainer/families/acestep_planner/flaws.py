"""What too much training does to a plan, which the loss does not show."""

import torch
from torch import Tensor

from ..acestep.planner.text import CODES_PER_SECOND

_LOOP_CODES = 10 * CODES_PER_SECOND  # that repeat earlier ones; it is also the longest period looked for
_LOOP_SHARE = 0.9  # played music never repeats so exactly, since its codes differ with every take
_EARLY = 0.8  # of the length that was asked for


def _seconds(codes: int) -> str:
    return f"{codes / CODES_PER_SECOND:.0f} s"


def loop(codes: Tensor) -> str | None:
    """The first stretch that keeps repeating a few codes, in words that can follow "The plan"."""
    found = []
    for period in range(1, min(_LOOP_CODES, len(codes) - _LOOP_CODES) + 1):
        repeats = (codes[period:] == codes[:-period]).float().unfold(0, _LOOP_CODES, 1)
        starts = ((repeats.mean(1) >= _LOOP_SHARE) & repeats[:, 0].bool()).nonzero()
        found += [(int(start), period) for start in starts[:1]]
    if not found:
        return None
    start, period = min(found)
    what = "holds one sound" if period == 1 else f"loops every {period / CODES_PER_SECOND:g} s"
    return f"{what} from {_seconds(start)} on"


def early_ending(end_chances: Tensor, asked_codes: int) -> str | None:
    """From the chance of the end token in place of each code. Players forbid it, and the song then trails off."""
    going_on = torch.cumprod(1 - end_chances[: int(_EARLY * asked_codes)], 0)
    over = (going_on < 0.5).nonzero()
    if not len(over):
        return None
    return f"would end after {_seconds(int(over[0]))} of the {_seconds(asked_codes)} that were asked for"
