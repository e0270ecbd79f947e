"""When a run measures its held-out loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..runtime.hardware import Hardware
from ..state.history import Probe

_FORWARD_SHARE = 0.45  # of a training pass, where the weights are frozen or few


def draw_of(probe: Probe) -> tuple[str, int, float]:
    return probe.item, probe.window, probe.level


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
        cost = _FORWARD_SHARE * probes / per_step
        widest = _interval(total_steps, 20, cost)
        if not default_steps:
            return cls(widest, widest)
        first = _interval(min(total_steps, default_steps), 40, cost)
        return cls(min(first, math.ceil(default_steps / 4)), widest)

    def gap_after(self, step: int) -> int:
        return min(max(self.first, step // 2), self.widest)

    def count(self, total_steps: int) -> int:
        """With the last step's, and without the base model's."""
        step = 0
        early = 0
        while step < total_steps and self.gap_after(step) < self.widest:
            step += self.gap_after(step)
            early += 1
        return early + math.ceil(max(0, total_steps - step) / self.widest)


def closing_cost(hardware: Hardware) -> float:
    """The closing check's time, in measurements. After int8 it measures the base too, and both at half the pace."""
    return 4 if hardware.int8 else 1
