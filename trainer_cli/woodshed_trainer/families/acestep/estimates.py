"""What a run of ACE-Step would take, and what it would tell the network."""

from collections.abc import Sequence
from dataclasses import replace

from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.settings import AceStepSettings

from ...modeling.rates import NARROWEST_MODEL
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..costs import Costs, Narrowest, Needs, Speeds
from . import costs, lyrics
from .choices import window
from .encoding import Digests, Encodings
from .loss import validation_levels
from .models import AceStepAssignment, Models
from .planner import costs as planned_costs
from .previews import example, preview_window
from .speeds import measure_speeds
from .text import Text, as_planned
from .windows import needs_lines, windows


class AceStepCosts(Costs[AceStepSettings, Models]):
    def __init__(self, assignment: AceStepAssignment) -> None:
        super().__init__(assignment)
        self.transformer = self.layout.transformer
        self.planner = self.layout.planner if self.settings.preview_every != 0 else None
        usual = self.transformer.playback
        self.playback = replace(usual, steps=self.settings.preview_steps or usual.steps)
        self._flops = costs.flops_by_frames(self.transformer)

    def _extras(self) -> list[planned_costs.Extra]:
        extras = [planned_costs.of_hints(self.transformer, self.items)] if self.settings.hint_prob else []
        if self.planner:
            extras.append(planned_costs.of_planner(self.planner, self.settings.preview_seconds, self.hardware))
        return extras

    def needs(self) -> Needs:
        needs = costs.needs(self.transformer, self.settings, self.hardware, self.items, self.download)
        for extra in self._extras():
            needs = extra.added_to(needs)
        return needs

    def narrowest_precision(self) -> Narrowest:
        return "int8" if costs.width(self.transformer) >= NARROWEST_MODEL else "fp32"

    def previewed_song(self) -> Item:
        song = example(main_versions(self.trained))
        prompt = self.settings.preview_prompt
        return song if prompt is None else song.model_copy(update={"prompt": prompt})

    def preview_passes(self) -> float:
        clip = preview_window(self.previewed_song(), self.transformer, self.settings)
        one = costs.preview_passes(self.transformer, self.settings, self.items, clip, self.playback)
        return 2 * one if self.planner else one

    def texts(self) -> dict[Text, str]:
        """All that the run will tell the network, and where each comes from."""
        layout = self.transformer
        texts = {
            placed.window.text: item.name for item in self.items for placed in windows(item, layout, self.settings)
        }
        if self.settings.hint_prob:
            texts |= {as_planned(text): name for text, name in texts.items()}
        if self.settings.preview_every != 0:
            texts.setdefault(preview_window(self.previewed_song(), layout, self.settings).text, "the preview")
        return texts

    def encodings(self, cache: Cache) -> Encodings:
        """It needs the weights, whose digests are in the keys."""
        digests = Digests.of(self.transformer, cache.watch, self.settings.cache)
        return Encodings(self.transformer, digests, self.hardware.without_fp16(), cache)

    def time_slice(self, cache: Cache) -> Speeds:
        texts = list(self.texts())
        songs = list({item.digest: item for item in self.items}.values())
        if not self.download:
            encodings = self.encodings(cache)
            texts = [text for text in texts if not encodings.condition(text).path.exists()]
            songs = [item for item in songs if not encodings.latents(item).path.exists()]
        work = sum(extra.work for extra in self._extras())
        return measure_speeds(self.transformer, self.settings, self.hardware, self.items, (texts, songs), work)

    def options(self) -> Sequence[dict[str, float]]:
        return lyrics.options(self.items, self.settings)

    def needs_lines(self, item: Item) -> bool:
        return needs_lines(item, self.transformer, self.settings)

    def review(self, watch: Watch) -> str:
        return lyrics.review(self.items, self.transformer, self.settings, watch)

    def effort(self, item: Item) -> float:
        """Not the length, since attention's share grows with it."""
        return self._flops(window(item, self.transformer, self.settings).frames)

    def validation_levels(self) -> Sequence[float]:
        return self.settings.validation_levels or validation_levels(self.transformer)
