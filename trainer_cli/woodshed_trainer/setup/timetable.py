"""How long a run of so many steps takes, with all that is done around them."""

import bisect
import math
from dataclasses import dataclass

from woodshed_schemas.settings import Settings

from ..data.order import Order
from ..families.base import Speeds
from ..runtime.hardware import Hardware
from ..training import previewing, validation
from .budget import Fit

_UPDATE_RATE = 300e6  # trained parameters a second on a CPU, through the norm and the optimizer
_DISK_RATE = 400e6  # bytes a second, written, synced and checksummed


@dataclass(frozen=True)
class Timetable:
    """Times are in seconds."""

    settings: Settings
    hardware: Hardware
    speeds: Speeds
    fit: Fit
    order: Order
    probes: int  # in one measurement of the held-out loss
    ranks: int
    default_steps: int
    startup: float = 0

    @property
    def _parallel(self) -> int:
        """Ranks on a CPU divide the same cores."""
        return 1 if self._on_cpu else self.ranks

    @property
    def _on_cpu(self) -> bool:
        return self.hardware.device.type == "cpu"

    @property
    def _draws_per_step(self) -> float:
        return self.order.per_epoch / self.order.steps_per_epoch

    @property
    def preparation(self) -> float:
        return self.startup + self.speeds.encode / self._parallel + self.speeds.load

    @property
    def step(self) -> float:
        settings = self.settings
        needs = self.fit.needs
        one_pass = self.speeds.forward * (1 + self.fit.recompute / max(1, needs.blocks)) + self.speeds.backward
        passes = self._draws_per_step / settings.batch_size / self._parallel
        update = needs.trainable / _UPDATE_RATE if self._on_cpu else 0
        return (one_pass * passes + update) * 100 / settings.training_intensity

    def measuring(self, steps: int) -> float:
        """The base, each interval and the closing check; with nothing held out, those are single passes."""
        settings = self.settings
        if not self.probes:
            between = 2  # the closing check also plays the base and the model in memory
        elif settings.validate_every:
            between = math.ceil(steps / settings.validate_every)
        else:
            between = validation.Cadence.of(steps, self.default_steps, self.probes, self._draws_per_step).count(steps)
        count = 1 + between + validation.closing_cost(self.hardware)
        passes = self.probes / settings.batch_size / self._parallel if self.probes else 1
        return count * passes * self.speeds.forward

    def _without_previews(self, steps: int) -> float:
        settings = self.settings
        total = steps * self.step + self.measuring(steps)
        saves = 2 + max(total / 60 / settings.save_minutes, steps / (settings.save_every or math.inf))
        return total + self.preparation + saves * self.fit.checkpoint / _DISK_RATE

    def previews(self, steps: int) -> int:
        """With the base model's."""
        others = self._without_previews(steps)
        return previewing.planned(self.settings, steps, self.order.steps_per_epoch, self.speeds.preview, others)

    def seconds(self, steps: int) -> float:
        return self._without_previews(steps) + self.speeds.preview * self.previews(steps)

    def steps_within(self, hours: float) -> int:
        limit = 3600 * hours
        return bisect.bisect_right(range(1, int(limit / self.step) + 2), limit, key=self.seconds)
