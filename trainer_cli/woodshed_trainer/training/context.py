"""What the parts of a run share."""

from dataclasses import dataclass, field
from typing import Any

from woodshed_schemas.protocol.items import Item, Skipped
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import Settings

from ..data.order import Order
from ..families.base import Family
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch, now
from ..setup import lengths
from ..setup.budget import Fit
from ..setup.cadence import Cadence, closing_cost, passes
from ..state.checkpoints import Arithmetic, RunRecord


@dataclass
class Times:
    """Recent measurements, in seconds. They steer estimates and optional work, never the result."""

    one_pass: float = 0
    longest_pass: float = 0  # what the longest clips would take, whether or not they have come up yet
    step: float = 0
    save: float = 0
    validation: float = 0
    preview: float = 0


@dataclass
class Context:
    settings: Settings
    run: RunFolder
    watch: Watch
    ranks: Ranks
    family: Family[Any]
    fit: Fit
    record: RunRecord
    arithmetic: Arithmetic  # the same object as the record's
    order: Order
    trained: list[Item]
    held_out: list[Item]
    skipped: list[Skipped]
    origin: float  # the reading of `now` at which the run would have begun, had it never stopped
    times: Times = field(default_factory=Times)

    def elapsed(self) -> float:
        return now() - self.origin

    def seconds_left(self) -> float:
        progress = self.record.progress
        return (progress.total_steps - progress.step) * self.step_with_duties() + self.closing_seconds()

    def step_with_duties(self) -> float:
        """A step, its rest, and its share of the validation between steps."""
        share = self.times.validation / self.validate_every()
        return self.times.step * 100 / self.settings.training_intensity + share

    def preview_seconds(self) -> float:
        """As last measured; before that, as estimated from the time of a pass."""
        return self.times.preview or self.family.preview_cost(self.trained) * self.times.one_pass

    def closing_seconds(self) -> float:
        """The last step is always measured, however lately another was, and then comes the closing check."""
        measuring = self.times.validation * (1 + closing_cost(self.family.hardware))
        if not self.record.history.probes:
            measuring = 1.5 * self.times.one_pass  # three forward passes
        previews = self.times.preview * (1 + self.settings.checked_by_previews)  # of the last step, and of best/
        return measuring + previews + 2 * self.times.save

    def needed_less(self) -> str:
        """Of a finished run: that it left some of its hours unused, if it did."""
        progress = self.record.progress
        return lengths.needs_less(progress, self.settings, self.elapsed() - progress.hours_start, done=True)

    def _cadence(self) -> Cadence:
        progress = self.record.progress
        per_step = self.order.per_epoch / self.order.steps_per_epoch
        span = progress.total_steps - progress.schedule_start
        return Cadence.of(span, progress.default_steps, passes(self.record.history.probes), per_step)

    def validate_every(self) -> int:
        return self.settings.validate_every or self._cadence().widest

    def steps_to_next_measurement(self) -> int:
        """Counted from the last one."""
        return self._cadence().gap_after(self.record.history.measurements[-1].step)
