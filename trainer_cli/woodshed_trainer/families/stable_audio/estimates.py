"""What a run of Stable Audio 3 would take."""

import math
from collections.abc import Sequence

from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import StableAudioSettings

from ...data.draw import Draw
from ...modeling.rates import NARROWEST_MODEL
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..assignment import Assignment
from ..costs import Costs, Narrowest, Needs, Speeds
from .costs import Sizes
from .encoding import drawn_window
from .layout import Layout
from .speeds import measure_speeds

# No level of playback is over 0.1 from one of these, and they crowd where its steps do: half are above 0.9.
_VALIDATION_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1.0)

StableAudioAssignment = Assignment[StableAudioSettings, Layout]


class StableAudioCosts(Costs[StableAudioSettings, Layout]):
    def __init__(self, assignment: StableAudioAssignment) -> None:
        super().__init__(assignment)
        self._sizes = Sizes(self.layout, self.settings, self.hardware, self.download)

    def needs(self) -> Needs:
        return self._sizes.needs(self.items)

    def narrowest_precision(self) -> Narrowest:
        return "int8" if self._sizes.config.embed_dim >= NARROWEST_MODEL else "fp32"

    def preview_passes(self) -> float:
        return self._sizes.preview_passes(self.items)

    def time_slice(self, cache: Cache) -> Speeds:
        return measure_speeds(self._sizes, self.items, cache)

    def review(self, watch: Watch) -> str:
        settings = self.settings
        if settings.ot_coupling and settings.batch_size == 1:
            watch.warn(
                "Coupling pairs the clips of a batch, so it does nothing here; raise " + setting("batch_size") + "."
            )
        if settings.teacher and settings.preview_every == 0:
            watch.warn("The teacher only renders previews, and those are off; set " + setting("preview_every") + ".")
        longest = self.layout.seconds_in(self.layout.longest)
        if settings.clip_seconds > longest:
            return f"Windows are {longest:.3g} s, this model's longest, instead of {settings.clip_seconds:g} s."
        return ""

    def effort(self, item: Item) -> float:
        return min(item.seconds or math.inf, self.layout.seconds_in(self._sizes.window))

    def draw_effort(self, draw: Draw) -> float:
        window = drawn_window(draw, self._sizes.window, self.settings)
        return min(self.effort(draw.item), self.layout.seconds_in(window))

    def validation_levels(self) -> Sequence[float]:
        return self.settings.validation_levels or _VALIDATION_LEVELS
