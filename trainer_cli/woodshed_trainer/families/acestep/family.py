"""ACE-Step 1.5 on the one loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.protocol.requests import ExportRequest, SampleRequest, Written
from woodshed_schemas.settings import AceStepSettings

from ... import adapters
from ...data.draw import Draw
from ...data.order import held_out_for, split
from ...diffusion.coupling import coupled_noise
from ...modeling import frozen
from ...modeling.rates import NARROWEST_MODEL
from ...runtime.hardware import CPU, Hardware
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..base import Family, Loss, Narrowest, Needs, Rendering, Speeds, in_eval_mode
from ..song_settings import adapter_recipe, level_sampler, starting_adapter
from . import costs, export, lyrics, sample
from .adapter_file import playing_adapter, start_from
from .choices import adapted_layers, block_of, window
from .codes import fetch_code_weights
from .conditioning import warn_of_cuts
from .encoding import Digests, Encodings
from .hints import SongHints, is_hinted
from .keys import to_diffusers
from .layout import Layout, Playback
from .load import check_weights, load_network, read_null, read_silence
from .locating import locate
from .loss import Clip, clip_loss, condition_dropout, noise_level, random_window, validation_levels
from .model import Network
from .planner import costs as planned_costs
from .planner.locating import locate_planner
from .planner.preview import NO_PLANNED_ROW, PLANNED, UNPLANNED, PlannedPreview, plan_preview
from .previews import example, preview_window, render
from .speeds import measure_speeds
from .text import Text, as_planned
from .windows import Placed, needs_lines, windows


class AceStep(Family[AceStepSettings]):
    frames_per_second = 25.0
    planned: PlannedPreview | None = None
    _preview_cost: float | None = None

    def fetch(self) -> str:
        self.layout, _ = locate(self.settings.model, self.watch)
        self.watch.note(self.layout.sources_note)
        check_weights(self.layout)
        if self.settings.hint_prob or self._preview_planner:
            fetch_code_weights(self.settings.model, self.layout, self.watch)
        self.frames_per_second = self.layout.frame_rate
        self.digests = Digests.of(self.layout, self.watch, self.settings.cache)
        return self.digests.together

    @cached_property
    def _located(self) -> tuple[Layout, int]:
        """The layout before any weights are fetched, and the bytes still to download."""
        return locate(self.settings.model, self.watch, weights=False)

    @property
    def _preview_planner(self) -> str | None:
        return self.settings.preview_planner if self.settings.preview_every != 0 else None

    @property
    def _preview_rows(self) -> int:
        return 2 if self._preview_planner else 1

    @cached_property
    def _planner_costs(self) -> planned_costs.Extra:
        if not (planner := self._preview_planner):
            return planned_costs.Extra()
        folder, download = locate_planner(planner, self.watch, weights=False, argument="preview_planner")
        return planned_costs.of_planner(folder, download, self.settings.preview_seconds)

    def _extras(self, items: Sequence[Item]) -> list[planned_costs.Extra]:
        hints = [planned_costs.of_hints(self._located[0], items)] if self.settings.hint_prob else []
        return [self._planner_costs, *hints]

    def needs(self, items: Sequence[Item]) -> Needs:
        layout, download = self._located
        needs = costs.needs(layout, self.settings, self.hardware, items, download)
        for extra in self._extras(items):
            needs = extra.added_to(needs)
        return needs

    def sources(self) -> str:
        return self._located[0].sources_note

    def measure_speeds(self, items: Sequence[Item], cache: Cache) -> Speeds:
        layout, download = self._located
        texts = list(self._texts(items, layout))
        songs = list({item.digest: item for item in items}.values())
        if not download:
            encodings = Encodings(
                layout, Digests.of(layout, self.watch, self.settings.cache), self.hardware.without_fp16(), cache
            )
            texts = [text for text in texts if not encodings.condition(text).path.exists()]
            songs = [item for item in songs if not encodings.latents(item).path.exists()]
        work = sum(extra.work for extra in self._extras(items))
        playback = self._playback(layout)
        speeds = measure_speeds(layout, self.settings, self.hardware, items, playback, (texts, songs), work)
        return replace(speeds, preview=self._preview_rows * speeds.preview)

    def _example(self, items: Sequence[Item]) -> Item:
        trained, _ = split(items, held_out_for(items, self.settings))
        return example(main_versions(trained))

    def _previewed(self, song: Item) -> Item:
        prompt = self.settings.preview_prompt
        return song if prompt is None else song.model_copy(update={"prompt": prompt})

    def _texts(self, items: Sequence[Item], layout: Layout) -> dict[Text, str]:
        """All that the run will tell the network, and where each comes from."""
        texts = {placed.window.text: item.name for item in items for placed in windows(item, layout, self.settings)}
        if self.settings.hint_prob:
            texts |= {as_planned(text): name for text, name in texts.items()}
        if self.settings.preview_every != 0:
            preview = preview_window(self._previewed(self._example(items)), layout, self.settings)
            texts.setdefault(preview.text, "the preview")
        return texts

    def narrowest_precision(self, items: Sequence[Item]) -> Narrowest:
        return "int8" if costs.width(self._located[0]) >= NARROWEST_MODEL else "fp32"

    def options(self, items: Sequence[Item]) -> Sequence[dict[str, float]]:
        return lyrics.options(items, self.settings)

    def needs_lines(self, item: Item) -> bool:
        return needs_lines(item, self._located[0], self.settings)

    def review(self, items: Sequence[Item]) -> str:
        return lyrics.review(items, self._located[0], self.settings, self.watch)

    def encode(self, items: Sequence[Item], cache: Cache) -> None:
        texts = self._texts(items, self.layout)
        warn_of_cuts(texts, self.layout, self.watch)
        self.encodings = Encodings(self.layout, self.digests, self.hardware.without_fp16(), cache)
        self.example = self._example(items)
        self._windows = {item.name: windows(item, self.layout, self.settings) for item in items}
        if start := starting_adapter(self.settings):  # so that one which does not fit is refused before the encoding
            self._adapted(CPU, start)
        if planner := self._preview_planner:
            song = self._previewed(self.example)
            clip = preview_window(song, self.layout, self.settings)
            self.planned = plan_preview(planner, song, clip, self.settings.preview_seed, self.encodings)
        self.encodings.fill_conditions(texts)
        self.encodings.fill_latents(items)
        self.hints = SongHints(self.encodings)
        if self.settings.hint_prob:
            self.hints.fill(items)

    def _adapted(self, hardware: Hardware, start: Path | None) -> tuple[Network, adapters.Adapters]:
        network, stored = load_network(self.layout, hardware)
        layers = adapted_layers(network, self.settings)
        recipe = adapter_recipe(self.settings)
        bases = None
        if recipe.needs_bases:
            weights = {name: stored[f"{to_diffusers(name)}.weight"] for name in layers}
            bases = adapters.leading_bases(weights, recipe.rank, Cache(self.settings.cache, self.watch))
        attached = adapters.attach(layers, recipe, bases)
        if start:
            start_from(start, network, attached)
        return network, attached

    def load(self, recompute: int) -> torch.nn.Module:
        self.network, self.adapters = self._adapted(self.hardware, starting_adapter(self.settings))
        # The lowest are differentiated last, when the others' activations are gone. Those below keep nothing.
        for block in self.network.layers[min(map(block_of, self.adapters.layers)) :][:recompute]:
            frozen.recompute(block)
        self.null, self.silence = (self.hardware.put(read(self.layout)) for read in (read_null, read_silence))
        return self.network.train()

    def blocks(self) -> Sequence[torch.nn.Module]:
        return list(self.network.layers)

    def _place(self, draw: Draw, generator: torch.Generator) -> Placed:
        choices = self._windows[draw.item.name]
        return choices[int(torch.randint(len(choices), (), generator=generator))] if choices[1:] else choices[0]

    def _clip(self, draw: Draw, placed: Placed, generator: torch.Generator) -> Clip:
        seconds = min(self.settings.window_seconds(sung=draw.item.sung), draw.most_seconds or math.inf)
        most = self.layout.frames(seconds)
        if placed.start is not None:
            most = min(most, placed.window.frames)
        hints = self.hints.entry(draw.item) if is_hinted(draw, self.settings.hint_prob, generator) else None
        return random_window(self.encodings.latents(draw.item), placed.start, most, generator, hints)

    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        generators = [draw.generator() for draw in draws]
        places = list(map(self._place, draws, generators))
        clips = list(map(self._clip, draws, places, generators))
        training = all(draw.level is None for draw in draws)
        noises = coupled_noise([clip.clean for clip in clips], generators, self.settings.ot_coupling and training)
        dropout = condition_dropout(self.settings.cfg_dropout_prob, self.layout)
        for draw, generator, placed, (clean, hints), noise in zip(
            draws, generators, places, clips, noises, strict=True
        ):
            level = noise_level(draw, generator, level_sampler(self.settings), self.layout)
            unprompted = torch.rand((), generator=generator) < dropout and training
            text = placed.window.text if hints is None else as_planned(placed.window.text)
            condition = self.null if unprompted else self.encodings.condition(text).read("rows")
            # For the adapter's dropout, which must not depend on the clips before this one.
            torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
            given = [condition] if hints is None else [condition, hints]
            yield Loss(self.loss(clean, noise, level, *given)[None], torch.tensor([level]))

    @cached_property
    def _flops(self) -> Callable[[int], float]:
        return costs.flops_by_frames(self._located[0])

    def effort(self, item: Item) -> float:
        """Not the length, since attention's share grows with it."""
        return self._flops(window(item, self._located[0], self.settings).frames)

    def loss(
        self, clean: Tensor, noise: Tensor, level: float, condition: Tensor, hints: Tensor | None = None
    ) -> Tensor:
        return clip_loss(self.network, clean, noise, level, condition, self.silence, self.hardware, hints)

    def validation_levels(self) -> Sequence[float]:
        return self.settings.validation_levels or validation_levels(self._located[0])

    def evaluating(self, *, base: bool = False) -> AbstractContextManager[None]:
        return in_eval_mode(self.network, self.adapters.disabled() if base else nullcontext())

    def exported(self, folder: Path) -> AbstractContextManager[None]:
        return in_eval_mode(self.network, playing_adapter(self.network, folder))

    def _playback(self, layout: Layout) -> Playback:
        return replace(layout.playback, steps=self.settings.preview_steps or layout.playback.steps)

    def preview(self, items: Sequence[Item], *, base: bool) -> Iterator[Rendering]:
        song = self._previewed(self.example)
        clip = preview_window(song, self.layout, self.settings)
        playback = self._playback(self.layout)
        seed = self.settings.preview_seed
        unplanned = render(self.network, self.encodings, clip, song.prompt, playback, seed, base=base)
        yield replace(unplanned, note=UNPLANNED if self.planned else f"{UNPLANNED} {NO_PLANNED_ROW}")
        if self.planned:
            clip, hints = self.planned
            planned = render(self.network, self.encodings, clip, song.prompt, playback, seed, base=base, hints=hints)
            yield replace(planned, name="planned", note=PLANNED)

    def preview_cost(self, items: Sequence[Item]) -> float:
        if self._preview_cost is None:  # asked at every step
            playback = self._playback(self.layout)
            self._preview_cost = costs.preview_passes(self.network, self.layout, self.settings, items, playback)
        return self._preview_rows * self._preview_cost

    def features(self, item: Item) -> Tensor:
        return self.encodings.latents(item).read("mean")

    def export(self, folder: Path, step: int) -> None:
        export.write_adapter(folder, self.adapters, self.settings, self.layout, step)

    def export_checkpoint(self, checkpoint: Path, folder: Path, step: int) -> None:
        self.layout, _ = locate(self.settings.model, self.watch)
        network, attached = self._adapted(self.hardware, None)
        self.restore(network, checkpoint)
        export.write_adapter(folder, attached, self.settings, self.layout, step)

    @classmethod
    def sample(cls, request: SampleRequest, hardware: Hardware, watch: Watch) -> Written:
        return sample.sample(request, hardware, watch)

    @classmethod
    def convert(cls, request: ExportRequest, source: Path, settings: AceStepSettings, watch: Watch) -> Written:
        return export.convert(request, source, settings, watch)


FAMILY = AceStep
