"""What sampled plans show: runs of codes that were copied from a training song, and the flaws of too much training."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..state.history import Account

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


def plan_findings(account: Account, kept_step: int | None) -> tuple[str, str]:
    """What to add to a verdict's finding and to its advice. They are about the step to keep, or else the latest."""
    by_step: dict[int, list[str]] = {}
    for preview in account.history.previews:
        by_step.setdefault(preview.step, []).extend(preview.flaws)
    base = by_step.pop(0, [])
    if not by_step:
        unchecked = " No plans were sampled, so loops and early endings were not looked for."
        return unchecked if account.state == "done" else "", ""
    step = kept_step if kept_step in by_step else max(by_step)
    assert step
    later = max(by_step)
    if not by_step[step]:
        finding = f" The plans sampled at step {step:,} neither loop nor end early."
        return finding + (f" At step {later:,}, one {by_step[later][0]}." if by_step[later] else ""), ""
    finding = f" A plan sampled at step {step:,} {', and one '.join(by_step[step])}."
    if base:
        return f"{finding} One by the base model also {base[0]}, so training may not be the cause.", ""
    return finding, " Too much training does that to plans, so listen first, and try an earlier step or a lower --lr."
