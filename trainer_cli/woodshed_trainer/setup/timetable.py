"""How long the rest of a run takes, with all that is done around its steps. It serves `plan` and the loop alike."""

import bisect
import math
from dataclasses import dataclass

from woodshed_schemas.settings import Settings

from ..data.order import Order
from ..families.costs import PreviewRule
from ..runtime.hardware import Hardware
from ..state.checkpoints import RunRecord
from .cadence import FORWARD_SHARE, PREVIEW_SHARE, Cadence, affordable_previews, exact_cost

_CLOSING_PASSES = 3  # with nothing held out: of the base, of the model in memory and of the file


@dataclass
class Times:
    """Seconds, as estimated or as last measured, and 0 while unknown. They steer optional work, never the result."""

    one_pass: float = 0
    longest_pass: float = 0  # what the longest clips would take, whether or not they have come up yet
    step: float = 0  # without its rest
    save: float = 0
    validation: float = 0
    preview: float = 0


@dataclass(frozen=True)
class Position:
    """Where a run stands."""

    seconds: float = 0  # spent so far
    step: int = 0
    schedule_start: int = 0
    measured: int | None = None  # the step of the last measurement
    previewed: frozenset[int] = frozenset()

    @classmethod
    def of(cls, record: RunRecord, seconds: float) -> "Position":
        history = record.history
        measured = history.measurements[-1].step if history.measurements else None
        previewed = frozenset(preview.step for preview in history.previews)
        return cls(seconds, record.progress.step, record.progress.schedule_start, measured, previewed)


@dataclass(frozen=True)
class Timetable:
    settings: Settings
    hardware: Hardware
    order: Order
    devices: int
    probes: int  # draws in one measurement of the held-out loss
    default_steps: int  # 0 for a stored run that measures at even intervals
    preview_passes: float
    preview_rule: PreviewRule

    @property
    def parallel(self) -> int:
        """Ranks on a CPU divide the same cores."""
        return 1 if self.hardware.device.type == "cpu" else self.devices

    @property
    def draws_per_step(self) -> float:
        return self.order.per_epoch / self.order.steps_per_epoch

    @property
    def validation_passes(self) -> float:
        return self.probes / self.settings.batch_size / self.parallel if self.probes else 1

    def cadence(self, total_steps: int, schedule_start: int = 0) -> Cadence:
        every = self.settings.validate_every
        if every:
            return Cadence(every, every)
        return Cadence.of(total_steps - schedule_start, self.default_steps, self.probes, self.draws_per_step)

    def step_seconds(self, times: Times) -> float:
        return times.step * 100 / self.settings.training_intensity

    def preview_seconds(self, times: Times) -> float:
        return times.preview or self.preview_passes * times.one_pass

    def measuring(self, times: Times, at: Position, total_steps: int) -> float:
        """With the closing check."""
        one = times.validation or FORWARD_SHARE * times.one_pass * self.validation_passes
        if not self.probes:
            return one * (_CLOSING_PASSES if at.step else _CLOSING_PASSES + 1)
        count = self.cadence(total_steps, at.schedule_start).count(total_steps, at.measured or 0)
        if at.measured is None:
            count += 1
        checks = 2 if self.hardware.int8 and at.measured is None else 1  # of int8 at the start, and of best/ at the end
        return one * (count + checks * exact_cost(self.hardware))

    def _without_previews(self, times: Times, at: Position, total_steps: int) -> float:
        steps = max(0, total_steps - at.step)
        seconds = steps * self.step_seconds(times) + self.measuring(times, at, total_steps)
        saves = 2 + max(seconds / 60 / self.settings.save_minutes, steps / (self.settings.save_every or math.inf))
        return seconds + saves * times.save

    def default_previews(self, times: Times, at: Position, total_steps: int) -> int:
        """How many the whole run gets, unless the settings say when."""
        usual = PreviewRule.seconds
        always = self.preview_rule.seconds
        if self.settings.hours:
            always = min(always, max(usual, PREVIEW_SHARE * 3600 * self.settings.hours))
        run_seconds = at.seconds + self._without_previews(times, at, total_steps)
        return affordable_previews(self.preview_seconds(times), run_seconds, always)

    def previews_left(self, times: Times, at: Position, total_steps: int) -> int:
        """With the base model's, which is made with the first of the others."""
        settings = self.settings
        if settings.preview_every == 0 or total_steps in at.previewed:
            return 0
        if settings.preview_every_epochs:
            every = settings.preview_every_epochs * self.order.steps_per_epoch
            count = total_steps // every - at.step // every
        elif settings.preview_every:
            count = max(1, math.ceil(total_steps / settings.preview_every) - at.step // settings.preview_every)
        else:
            count = self.default_previews(times, at, total_steps) - len(at.previewed | {0})
            count = max(count, 1 if at.previewed else 0)
        if count and 0 not in at.previewed:
            count += 1
        if count and self.preview_rule.of_best and self.probes:
            count += 1
        return count

    def seconds_left(self, times: Times, at: Position, total_steps: int) -> float:
        previewing = self.preview_seconds(times) * self.previews_left(times, at, total_steps)
        return self._without_previews(times, at, total_steps) + previewing

    def steps_within(self, seconds: float, times: Times, at: Position) -> int:
        """The last step of a run that has so many seconds left."""
        lengths = range(at.step + 1, at.step + int(seconds / self.step_seconds(times)) + 2)
        return at.step + bisect.bisect_right(lengths, seconds, key=lambda steps: self.seconds_left(times, at, steps))
