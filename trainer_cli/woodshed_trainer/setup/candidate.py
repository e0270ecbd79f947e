"""A run as it would be with some values for the settings that are left to the machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self

from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.settings import Settings

from ..data.order import Order
from ..families.assignment import Assignment
from ..families.base import Family
from ..families.costs import Costs, Speeds
from ..runtime.watch import Watch
from ..storage.cache import Cache
from . import budget, cadence, lengths
from .budget import Devices, Fit
from .timetable import Position, Times, Timetable

_UPDATE_RATE = 300e6  # trained parameters a second on a CPU, through the norm and the optimizer
_DISK_RATE = 400e6  # bytes a second, written, synced and checksummed


class Timed(NamedTuple):
    """This machine's speed, on clips of so much effort."""

    speeds: Speeds
    effort: float


@dataclass(frozen=True)
class Candidate:
    family: Family[Any, Any, Any]
    assignment: Assignment[Any, Any]
    held_out: Sequence[Item]
    devices: Devices

    def having(self, values: Mapping[str, Any]) -> Self:
        return replace(self, assignment=self.assignment.having(values))

    @property
    def settings(self) -> Settings:
        return self.assignment.settings

    @cached_property
    def costs(self) -> Costs[Any, Any]:
        return self.family.costs(self.assignment)

    @cached_property
    def order(self) -> Order:
        return lengths.order_of(self.settings, self.assignment.trained, self.devices.ranks)

    @cached_property
    def tightest(self) -> Fit:
        return budget.tightest(self.costs, self.devices)

    @cached_property
    def default_steps(self) -> int:
        return lengths.default_steps(self.settings, self.assignment.trained, self.order)[0]

    @cached_property
    def timetable(self) -> Timetable:
        costs = self.costs
        return Timetable(
            settings=self.settings,
            hardware=self.assignment.hardware,
            order=self.order,
            devices=self.devices.ranks,
            probes=cadence.passes(costs.probes(main_versions(self.held_out))),
            default_steps=self.default_steps,
            preview_passes=0 if self.settings.preview_every == 0 else costs.preview_passes(),
            preview_rule=costs.preview_rule,
        )

    @cached_property
    def effort(self) -> float:
        return fmean(map(self.costs.effort, self.assignment.items))

    def time(self, watch: Watch) -> Timed:
        watch.phase("probe", 0, 1, "timing this machine")
        speeds = self.costs.time_slice(Cache(self.settings.cache, watch))
        watch.phase("probe", 1, 1, "timing this machine")
        return Timed(speeds, self.effort)

    def times(self, timed: Timed) -> Times:
        """What the loop would measure, scaled from a timing."""
        timetable = self.timetable
        fit = self.tightest
        scale = self.effort / timed.effort
        forward = scale * timed.speeds.forward
        one_pass = forward * (1 + fit.checkpointed / max(1, fit.needs.blocks)) + scale * timed.speeds.backward
        passes = timetable.draws_per_step / self.settings.batch_size / timetable.parallel
        update = fit.needs.trainable / _UPDATE_RATE if timetable.hardware.device.type == "cpu" else 0
        return Times(
            one_pass=one_pass,
            step=one_pass * passes + update,
            save=fit.checkpoint / _DISK_RATE,
            validation=forward * timetable.validation_passes,
        )

    def preparation(self, timed: Timed) -> float:
        return timed.speeds.encode / self.timetable.parallel + timed.speeds.load

    def steps_within(self, hours: float, timed: Timed) -> int:
        """Of a new run."""
        at = Position(seconds=self.preparation(timed))
        return self.timetable.steps_within(3600 * hours - at.seconds, self.times(timed), at)
