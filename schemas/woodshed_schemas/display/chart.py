"""Where things go on a line chart. The template draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

Point = tuple[float, float]
_MOST_POINTS = 300


@dataclass(frozen=True)
class Chart:
    """Steps across and loss upward, in the units of the SVG's view box."""

    last_step: int
    low: float
    high: float
    tick: float

    width, height = 400, 220
    left = 56
    right = 384
    top = 12
    bottom = 182

    def x(self, step: float) -> float:
        return round(self.left + (self.right - self.left) * step / self.last_step, 1)

    def y(self, loss: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * (loss - self.low) / (self.high - self.low), 1)

    def line(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.x(step)},{self.y(loss)}" for step, loss in points)

    def steps(self) -> range:
        return range(0, self.last_step + 1, max(1, int(_round_up(self.last_step / 5))))

    def losses(self) -> list[tuple[float, str]]:
        """Grid lines, labelled with just the digits that tell them apart."""
        count = round((self.high - self.low) / self.tick)
        form = f".{max(0, -math.floor(math.log10(self.tick)))}f" if self.high < 1e6 else ".1e"
        losses = [self.low + index * self.tick for index in range(count + 1)]
        return [(loss, format(loss, form)) for loss in losses]


def chart_for(points: Sequence[Point], total_steps: int) -> Chart | None:
    if not points:
        return None
    low, high = min(loss for _, loss in points), max(loss for _, loss in points)
    # A least span, so that rounding noise is not magnified into a trend.
    tick = _round_up(max(high - low, 1e-3 * abs(high), 1e-6) / 4)
    floor = math.floor(low / tick) * tick
    ceiling = max(math.ceil(high / tick) * tick, floor + tick)
    return Chart(max(1, total_steps, int(points[-1][0])), floor, ceiling, tick)


def averaged(points: Sequence[Point], count: int = _MOST_POINTS) -> list[Point]:
    """At most `count` points, each the mean of its neighbours."""
    if len(points) <= count:
        return list(points)
    edges = (len(points) * index // count for index in range(count + 1))
    parts = (points[start:end] for start, end in pairwise(edges))
    return [(fmean([step for step, _ in part]), fmean([loss for _, loss in part])) for part in parts]


def trend(points: Sequence[Point]) -> list[Point]:
    return averaged(points, max(2, min(20, len(points) // 5)))


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)
