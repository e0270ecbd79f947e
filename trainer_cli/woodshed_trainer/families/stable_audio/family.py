"""Stable Audio 3 behind the loop's seam."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from random import Random

import torch

from woodshed_schemas.models.stable_audio import ADAPTER, BASES, DIFFUSERS_PARTS
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.requests import ExportRequest, SampleRequest, Written
from woodshed_schemas.settings import StableAudioSettings
from woodshed_schemas.settings.stable_audio import refuse_distilled

from ...adapters import choose
from ...data.draw import Draw
from ...diffusion.coupling import coupled_noise
from ...diffusion.shifts import shift_by_length
from ...diffusion.timesteps import Played, draw_level, trunc_logit_normal
from ...modeling import frozen
from ...modeling.rates import NARROWEST_MODEL
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ...storage.fingerprint import fingerprint
from ..base import Family, Loss, Narrowest, Needs, Rendering, Speeds, in_eval_mode
from ..song_settings import adapter_recipe, level_sampler
from . import export, previews
from .adapter_file import Saved, adapt, read_adapter, swapped_in, write_adapter
from .costs import Costs
from .encoding import Encodings
from .load import LOWERED, load_network
from .locating import locate
from .loss import Clip, Weighting, clip_loss
from .readme import write_readme
from .sample import sample
from .sampling import STEPS, schedule
from .speeds import measure_speeds

# No level of playback is over 0.1 from one of these, and they crowd where its steps do: half are above 0.9.
_VALIDATION_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1.0)


class StableAudio(Family[StableAudioSettings]):
    @cached_property
    def _costs(self) -> Costs:
        bases = adapter_recipe(self.settings).needs_bases
        layout, download = locate(self.settings.model, self.watch, weights=False, bases=bases)
        refuse_distilled(self.settings.model, layout.folder)
        return Costs(layout, self.settings, self.hardware, download)

    def needs(self, items: Sequence[Item]) -> Needs:
        return self._costs.needs(items)

    def sources(self) -> str:
        return self._costs.layout.sources_note

    def measure_speeds(self, items: Sequence[Item], cache: Cache) -> Speeds:
        return measure_speeds(self._costs, items, cache)

    def narrowest_precision(self, items: Sequence[Item]) -> Narrowest:
        return "int8" if self._costs.config.embed_dim >= NARROWEST_MODEL else "fp32"

    def preview_cost(self, items: Sequence[Item]) -> float:
        return self._costs.preview_passes(items)

    def fetch(self) -> str:
        settings = self.settings
        watch = self.watch
        bases = self._costs.recipe.needs_bases
        self._start = self._starting_adapter()
        self.layout = layout = locate(settings.model, watch, bases=bases)[0]
        watch.note(layout.sources_note)
        self.frames_per_second = 1 / layout.seconds_in(1)
        if settings.clip_seconds > (longest := layout.seconds_in(layout.longest)):
            watch.note(f"Windows are {longest:.3g} s, this model's longest, instead of {settings.clip_seconds:g} s.")
        if settings.ot_coupling and settings.batch_size == 1:
            watch.warn("Coupling pairs the clips of a batch, so it does nothing here; raise batch_size.")
        if settings.teacher and settings.preview_every == 0:
            watch.warn("The teacher only renders previews, and those are off; set preview_every.")
        given_bases = bases and (layout.folder / BASES).is_file()
        files = dict.fromkeys(file for part in DIFFUSERS_PARTS for file in layout.files(part))
        return fingerprint([*files, *[layout.folder / BASES] * given_bases], watch, settings.cache)

    def _starting_adapter(self) -> Saved | None:
        path = self.settings.init_adapter
        out = self.settings.out
        continuing = self.settings.resume_from or (out and any(out.glob("checkpoint-*")))
        if path is None or (continuing and not path.exists()):  # a checkpoint replaces its weights anyway
            return None
        return read_adapter(path, "init_adapter")

    def encode(self, items: Sequence[Item], cache: Cache) -> None:
        self.encodings = Encodings(self.layout, self.settings, self.hardware, cache)
        self.encodings.encode(items)

    def _adapt(self, cache: Cache) -> None:
        settings = self.settings
        self.network = load_network(self.layout, self.hardware, LOWERED[settings.base_precision])
        names = list(choose(self.network.layers(), settings.include, settings.effective_exclude))
        self.adapters = adapt(self.network, names, adapter_recipe(settings), cache)

    def load(self, recompute: int) -> torch.nn.Module:
        recipe = adapter_recipe(self.settings)
        self._adapt(self.encodings.cache)
        if self._start:
            self.adapters.load(self._start.rescaled(recipe.scale), self._start.file, "init_adapter")
            self._start = None
        for block in self.blocks()[:recompute]:
            frozen.recompute(block)
        return self.network.train()

    def blocks(self) -> Sequence[torch.nn.Module]:
        return list(self.network.transformer.transformer_blocks)

    def level(self, draw: Draw, generator: torch.Generator, clip: Clip) -> float:
        settings = self.settings
        layout = self.layout
        frames = layout.frames_in(clip.seconds) if settings.use_effective_length_for_schedule else self.encodings.window
        shift = partial(shift_by_length, length=frames, options=settings.distribution_shift_options or layout.shift)
        played = Played(schedule(STEPS, layout.frames_in(clip.seconds), layout.sampling_shift)[:-1], share=0.5)
        return draw_level(draw, generator, level_sampler(settings), trunc_logit_normal, played, shift)

    def validation_levels(self) -> Sequence[float]:
        return self.settings.validation_levels or _VALIDATION_LEVELS

    def _clip(self, draw: Draw) -> Clip:
        if draw.level is not None:
            window = min(self.encodings.window, self.layout.frames_in(draw.most_seconds)) if draw.most_seconds else None
            return self.encodings.cut(draw.item, Random(draw.seed), augment=False, window=window)
        return self.encodings.cut(
            draw.item, Random(draw.seed), augment=True, window=self.encodings.drawn_window(draw), mask=None
        )

    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        """Clip by clip, each at its own length."""
        settings = self.settings
        training = draws[0].level is None
        clips = [self._clip(draw) for draw in draws]
        generators = [draw.generator() for draw in draws]
        levels = list(map(self.level, draws, generators, clips))
        noises = coupled_noise([clip.latents for clip in clips], generators, settings.ot_coupling and training)
        for clip, noise, t in zip(clips, noises, levels, strict=True):
            with self.hardware.autocast():
                loss = clip_loss(
                    self.network, clip, noise, t, self.layout.objective, Weighting.of(settings), self.hardware
                )
            yield loss

    def effort(self, item: Item) -> float:
        return min(item.seconds or math.inf, self._costs.layout.seconds_in(self._costs.window))

    def draw_effort(self, draw: Draw) -> float:
        return min(self.effort(draw.item), self.layout.seconds_in(self.encodings.drawn_window(draw)))

    def evaluating(self, *, base: bool = False) -> AbstractContextManager[None]:
        return in_eval_mode(self.network, self.adapters.disabled() if base else swapped_in(self.adapters))

    def exported(self, folder: Path) -> AbstractContextManager[None]:
        saved = read_adapter(folder)
        weights = saved.rescaled(adapter_recipe(self.settings).scale)
        return in_eval_mode(self.network, swapped_in(self.adapters, weights, saved.file))

    def preview(self, items: Sequence[Item], *, base: bool) -> Iterator[Rendering]:
        return previews.render(self.network, self.encodings, items, base=base)

    def features(self, item: Item) -> torch.Tensor:
        return self.encodings.features(item)

    def export(self, folder: Path, step: int) -> None:
        write_adapter(folder / ADAPTER, self.adapters, self.settings, list(self.network.layers()))
        write_readme(folder, self.settings, f"after {step} steps in Woodshed")

    def export_checkpoint(self, checkpoint: Path, folder: Path, step: int) -> None:
        bases = adapter_recipe(self.settings).needs_bases
        self.layout = locate(self.settings.model, self.watch, bases=bases)[0]
        self._adapt(Cache(self.settings.cache, self.watch))
        self.restore(self.network, checkpoint)
        self.export(folder, step)

    @classmethod
    def sample(cls, request: SampleRequest, hardware: Hardware, watch: Watch) -> Written:
        return sample(request, hardware, watch)

    @classmethod
    def convert(cls, request: ExportRequest, source: Path, settings: StableAudioSettings, watch: Watch) -> Written:
        return export.convert(request, source, settings, watch)


FAMILY = StableAudio
