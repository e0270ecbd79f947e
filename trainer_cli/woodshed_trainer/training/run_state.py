"""What the parts of a run share while it trains."""

from collections.abc import Sequence
from typing import Any

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.folder import RunFolder

from ..families.trainee import Trainee
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch, now
from ..setup import lengths
from ..setup.budget import Fit
from ..setup.cadence import Cadence
from ..setup.resolving import Setup
from ..setup.timetable import Position, Times
from ..state.best import Best
from ..state.history import Measurement
from . import validation


class RunState:
    def __init__(
        self, setup: Setup, trainee: Trainee[Any, Any], fit: Fit, run: RunFolder, ranks: Ranks, began: float
    ) -> None:
        """`fit` is the setup's, or a tighter one that loading called for."""
        self.setup = setup
        self.settings = setup.settings
        self.record = setup.record
        self.dtypes = setup.start.dtypes  # the same object as the record's
        self.order = setup.chosen.order
        self.timetable = setup.timetable
        self.trained: Sequence[Item] = setup.assignment.trained
        self.held_out = setup.chosen.held_out
        self.skipped = setup.start.selection.inspection.skipped
        self.trainee = trainee
        self.watch: Watch = trainee.watch
        self.fit = fit
        self.run = run
        self.best = Best(run)
        self.ranks = ranks
        self.times = Times()
        self._origin = began - self.record.progress.seconds  # when it would have begun, had it never stopped

    def measure(self, step: int, phase: str) -> Measurement:
        """The held-out loss, under whichever weights the caller has put in place."""
        losses = validation.measure(self.trainee, self.ranks, self.held_out, self.record.history.probes, phase)
        return Measurement(step=step, losses=losses)

    def elapsed(self) -> float:
        return now() - self._origin

    def position(self) -> Position:
        return Position.of(self.record, self.elapsed())

    def seconds_left(self) -> float:
        return self.timetable.seconds_left(self.times, self.position(), self.record.progress.total_steps)

    def preview_seconds(self) -> float:
        return self.timetable.preview_seconds(self.times)

    def cadence(self) -> Cadence:
        return self.timetable.cadence(self.record.progress.total_steps, self.record.progress.schedule_start)

    def needed_less(self) -> str:
        """Of a finished run: that it left some of its hours unused, if it did."""
        progress = self.record.progress
        return lengths.needs_less(progress, self.settings, self.elapsed() - progress.hours_start, done=True)
