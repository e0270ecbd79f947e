"""When a run measures its held-out loss, and when it makes previews."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..runtime.hardware import Hardware
from ..state.history import Probe

FORWARD_SHARE = 0.45  # of a training pass, where the weights are frozen or few
PREVIEW_SHARE = 0.09  # of the run, by default: a little under a tenth, because the cost is an estimate
_MOST_PREVIEWS = 6
_LEAST_POWER = 1.5  # which puts six previews at 0, 9, 25, 46, 72 and 100% of a run


def draw_of(probe: Probe) -> tuple[str, int, float]:
    return probe.item, probe.window, probe.timestep


def passes(probes: Sequence[Probe]) -> int:
    """How many draws a measurement takes. The parts of one draw are measured together."""
    return len(set(map(draw_of, probes)))


def _interval(total_steps: int, most: int, cost: float) -> int:
    """Steps between `most` measurements of `cost` steps each, or between fewer if they would take over a tenth.

    A short run still gets four, at up to a third of its time, since overfitting shows only between measurements.
    """
    return math.ceil(max(1, total_steps / most, 2 * cost, min(10 * cost, total_steps / 4)))


@dataclass(frozen=True)
class Cadence:
    """Steps between measurements. They begin close together, since a few items can be learned by heart early on."""

    first: int
    widest: int

    @classmethod
    def of(cls, total_steps: int, default_steps: int, probes: int, per_step: float) -> Self:
        """However long the run, the first comes within a quarter of the default length. With none, they are even."""
        cost = FORWARD_SHARE * probes / per_step
        widest = _interval(total_steps, 20, cost)
        if not default_steps:
            return cls(widest, widest)
        first = _interval(min(total_steps, default_steps), 40, cost)
        return cls(min(first, math.ceil(default_steps / 4)), widest)

    def gap_after(self, step: int) -> int:
        return min(max(self.first, step // 2), self.widest)

    def count(self, total_steps: int, step: int = 0) -> int:
        """Of those that follow the one at `step`, with the last step's."""
        early = 0
        while step < total_steps and self.gap_after(step) < self.widest:
            step += self.gap_after(step)
            early += 1
        return early + math.ceil(max(0, total_steps - step) / self.widest)


def exact_cost(hardware: Hardware) -> float:
    """The time of a measurement without int8, in the run's own measurements."""
    return 2 if hardware.int8 else 1


def affordable_previews(one: float, run_seconds: float, always: float) -> int:
    """How many a run gets by default, with the base model's and the last step's. A pair may take `always` seconds."""
    seconds = max(PREVIEW_SHARE * run_seconds, min(always, 2.001 * one))
    count = min(int(seconds / max(one, 1e-3)), _MOST_PREVIEWS)
    return count if count >= 2 else 0


def preview_steps(count: int, total_steps: int, default_steps: int) -> list[int]:
    """The steps of the previews between the base model's and the last, of `count` in all.

    They follow a power curve, since the sound changes most early on. It is steep enough that the first comes within
    a quarter of the default length.
    """
    gaps = count - 1
    power = max(_LEAST_POWER, math.log(4 * total_steps / default_steps, gaps))
    return [round(total_steps * (number / gaps) ** power) for number in range(1, gaps)]
