"""Choosing what the settings leave to this machine, by its memory and by the hours allowed."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from woodshed_schemas.display.units import size
from woodshed_schemas.messages import counted

from ..runtime.watch import Watch
from ..state.checkpoints import Progress
from . import lengths
from .candidate import Candidate, Timed

FEWEST_STEPS = 50  # a costlier option is not worth a run too short to teach anything

Values = dict[str, float]


@dataclass(frozen=True)
class Choice:
    values: Values
    reasons: list[str]  # a sentence for each value that is less than it could be


class Fitter:
    """It times this machine once, and only if a choice depends on that."""

    def __init__(self, watch: Watch, timed: Timed | None = None) -> None:
        self._watch = watch
        self.timed = timed

    def choose(self, unfitted: Candidate, hours: float | None, before: Mapping[str, float]) -> Choice:
        """Keep each value that the run had `before`, unless the user has since given that setting."""
        options = unfitted.costs.options()
        if options[0].keys() <= before.keys():
            return Choice({name: before[name] for name in options[0]}, [])
        return self._best_option(unfitted, options, hours)

    def _timing(self, candidate: Candidate) -> Timed:
        self.timed = self.timed or candidate.time(self._watch)
        return self.timed

    def _best_option(self, base: Candidate, options: Sequence[Values], hours: float | None) -> Choice:
        """The last of the family's options that fits, or else the first."""
        timed = self._timing(base.having(options[0])) if hours else None

        def obstacle(option: Values) -> str:
            self._watch.check()
            candidate = base.having(option)
            if not candidate.tightest.has_room:
                return f"stay within {size(candidate.tightest.budget)} of memory"
            fewest = min(_given_steps(candidate) or FEWEST_STEPS, FEWEST_STEPS)
            if hours and timed and candidate.steps_within(hours, timed) < fewest:
                return f"leave time for {counted(fewest, 'step')}"
            return ""

        best = bisect.bisect_left(options, True, lo=1, key=lambda option: bool(obstacle(option))) - 1
        if best + 1 == len(options):
            return Choice(options[best], [])
        return Choice(options[best], [f"To {obstacle(options[best + 1])}, clips are shorter than they could be."])


def _given_steps(candidate: Candidate) -> int | None:
    return lengths.last_step(Progress(), candidate.settings, candidate.order)
