"""The runs of codes in a sampled plan that were copied from a training song."""

from collections.abc import Iterable

import torch
from torch import Tensor

RUN = 25  # codes, which is five seconds
_LEAST_SHARE = 0.6  # of a run, so that a copy is found although sampling changed some of its codes
_RECENT = 10  # codes


def _fresh(codes: Tensor) -> Tensor:
    """Which codes are not among those just before. Silence and a held note are the same in any two songs."""
    fresh = torch.ones(len(codes), dtype=torch.bool)
    for back in range(1, _RECENT + 1):
        fresh[back:] &= codes[back:] != codes[:-back]
    return fresh


def copied_runs(plan: Tensor, songs: Iterable[Tensor], rate: float) -> list[tuple[float, int, float | None]]:
    """For each song that the plan repeats: the share of its closest run that matches, its index, and the second."""
    if len(plan) < RUN:
        return []
    runs = plan.masked_fill(~_fresh(plan), -1).unfold(0, RUN, 1)
    found: list[tuple[float, int, float | None]] = []
    for index, song in enumerate(songs):
        if len(song) < RUN:
            continue
        starts = len(song) - RUN + 1
        matches = torch.zeros(len(runs), starts, dtype=torch.uint8)
        for offset in range(RUN):
            matches += runs[:, offset, None] == song[offset : offset + starts]
        most, start = matches.amax(0).max(0)
        if most >= _LEAST_SHARE * RUN:
            found.append((int(most) / RUN, index, int(start) / rate))
    return found
