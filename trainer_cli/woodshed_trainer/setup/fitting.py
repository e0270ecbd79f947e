"""Settling what the settings leave to this machine, by its memory and by the hours allowed.

The evidence for the rule is in docs/training.md, and benchmarks/night.py makes it.
"""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from woodshed_schemas.display.units import size
from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.common import USUAL_ACCUMULATE

from ..data.order import Order
from ..families.base import Family, Speeds
from ..runtime.ranks import Ranks
from ..state.checkpoints import Progress
from ..storage.cache import Cache
from ..training import validation
from . import budget, lengths
from .timetable import Timetable

FEWEST_STEPS = 50  # a costlier option is not worth a run too short to teach anything
AMPLE_STEPS = 1000  # with so many, a run keeps its usual accumulation however long its default length is
_ACCUMULATIONS = (USUAL_ACCUMULATE, 2, 1)

Values = dict[str, float]


@dataclass(frozen=True)
class Choice:
    values: Values
    reasons: list[str]  # a sentence for each value that is less than it could be


def order_of(settings: Settings, trained: Sequence[Item], ranks: int) -> Order:
    return Order(trained, settings.seed, settings.batch_size * (settings.accumulate or USUAL_ACCUMULATE) * ranks)


class Fitter:
    """It tries values on the family, which is left with any of them until one choice is adopted."""

    def __init__(
        self,
        family: Family[Any],
        items: Sequence[Item],
        trained: Sequence[Item],
        held_out: Sequence[Item],
        cache: Cache,
        *,
        ranks: int,
        sharing: int,
    ) -> None:
        self._family = family
        self._items = items
        self._trained = trained
        self._cache = cache
        self._ranks = ranks
        self._sharing = sharing
        self._probes = validation.passes(family.probes(main_versions(held_out)))
        self._options = family.options(items)
        self._fits_accumulate = family.settings.accumulate is None
        self._speeds: Speeds | None = None
        self._timed_effort = 0.0

    def _effort(self) -> float:
        return fmean(map(self._family.effort, self._items))

    def _fit(self) -> budget.Fit:
        return budget.tightest(self._family, self._items, self._ranks, self._sharing)

    def time(self) -> None:
        """Time the family as it now is, unless that is known."""
        if self._timed_effort != self._effort():
            self._family.watch.phase("probe", 0, 1, "timing this machine")
            self._speeds = self._family.measure_speeds(self._items, self._cache)
            self._timed_effort = self._effort()
            self._family.watch.phase("probe", 1, 1, "timing this machine")

    def timetable(self) -> Timetable:
        """Of the family as it now is, scaled from the last timing."""
        if self._speeds is None:
            self.time()
        assert self._speeds
        scale = self._effort() / self._timed_effort
        speeds = replace(self._speeds, forward=scale * self._speeds.forward, backward=scale * self._speeds.backward)
        order = order_of(self._family.settings, self._trained, self._ranks)
        family = self._family
        return Timetable(
            family.settings,
            family.hardware,
            speeds,
            self._fit(),
            order,
            self._probes,
            self._ranks,
            self.default_steps(),
        )

    def default_steps(self) -> int:
        settings = self._family.settings
        return lengths.default_steps(settings, self._trained, order_of(settings, self._trained, self._ranks))[0]

    def _given_steps(self) -> int | None:
        settings = self._family.settings
        return lengths.last_step(Progress(), settings, order_of(settings, self._trained, self._ranks))

    def choose(self, hours: float | None, before: Mapping[str, float] | None = None) -> Choice:
        """Keep each value that the run had `before`, unless the user has since given that setting."""
        before = before or {}
        accumulations: list[Values] = [{}]
        if self._fits_accumulate:
            counts = (int(before["accumulate"]),) if "accumulate" in before else _ACCUMULATIONS
            accumulations = [{"accumulate": count} for count in counts]
        self._family.adopt(accumulations[-1])  # the option comes first, so it may have the time that this saves
        if self._options[0].keys() <= before.keys():
            option = Choice({name: before[name] for name in self._options[0]}, [])
        else:
            option = self._best_option(hours)
        self._family.adopt(option.values)
        accumulation = self._best_accumulation(accumulations, hours)
        return Choice(option.values | accumulation.values, option.reasons + accumulation.reasons)

    def _best_option(self, hours: float | None) -> Choice:
        """The last of the family's options that fits, or else the first."""
        options = self._options
        if hours:
            self._family.adopt(options[0])
            self.time()

        def obstacle(option: Values) -> str:
            self._family.watch.check()
            self._family.adopt(option)
            if not (fit := self._fit()).has_room:
                return f"stay within {size(fit.budget)} of memory"
            fewest = min(self._given_steps() or FEWEST_STEPS, FEWEST_STEPS)
            if hours and self.timetable().steps_within(hours) < fewest:
                return f"leave time for {counted(fewest, 'step')}"
            return ""

        best = bisect.bisect_left(options, True, lo=1, key=lambda option: bool(obstacle(option))) - 1
        if best + 1 == len(options):
            return Choice(options[best], [])
        return Choice(options[best], [f"To {obstacle(options[best + 1])}, clips are shorter than they could be."])

    def _best_accumulation(self, accumulations: Sequence[Values], hours: float | None) -> Choice:
        """The first with which the hours buy the steps that are wanted, or else the last."""
        usual = accumulations[0]
        if not hours or len(accumulations) == 1:
            return Choice(usual, [])
        self._family.adopt(usual)
        wanted = min(self._given_steps() or self.default_steps(), AMPLE_STEPS)
        usual_steps = self.timetable().steps_within(hours)
        if usual_steps >= wanted:
            return Choice(usual, [])
        for smaller in accumulations[1:]:
            self._family.adopt(smaller)
            if self.timetable().steps_within(hours) >= wanted:
                break
        reason = (
            f"With accumulate at its usual {USUAL_ACCUMULATE} the time would buy fewer than {wanted:,} steps, "
            f"so it is {smaller['accumulate']}, which makes more and smaller steps of the same clips."
        )
        return Choice(smaller, [reason])

    def adopt_best(self, ranks: Ranks, before: Values) -> Values:
        """Have the family adopt what every rank can afford. A run keeps what it had `before`, on any machine."""
        family = self._family
        own = ranks.independently(family.watch, lambda: self.choose(family.settings.hours, before))
        least = min(ranks.gather(own), key=lambda choice: tuple(choice.values.values()))
        for reason in least.reasons:
            family.watch.note(reason)
        family.adopt(least.values)
        return least.values
