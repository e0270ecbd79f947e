"""ACE-Step 1.5 on the one loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import torch
from torch import Tensor

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings

from ... import adapters
from ...data.draw import Draw
from ...diffusion.coupling import coupled_noise
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..adapter_trainee import Adapted, AdapterTrainee
from ..song_settings import adapter_recipe, level_sampler, starting_adapter
from ..trainee import Loss, Rendering
from . import export
from .adapter_file import playing_adapter, start_from
from .choices import adapted_layers, block_of
from .encoding import Encodings
from .estimates import AceStepCosts
from .hints import SongHints, is_hinted
from .keys import to_diffusers
from .layout import Layout
from .load import load_network, read_null, read_silence
from .loss import Clip, clip_loss, condition_dropout, noise_level, random_window
from .model import Network
from .models import AceStepAssignment, Models
from .planner.preview import NO_PLANNED_ROW, PLANNED, UNPLANNED, PlannedPreview
from .previews import preview_window, render
from .text import as_planned
from .windows import Placed, windows


class Encoded(NamedTuple):
    encodings: Encodings
    hints: SongHints
    planned: PlannedPreview | None


def adapted(layout: Layout, settings: AceStepSettings, hardware: Hardware, watch: Watch, start: Path | None) -> Adapted:
    network, stored = load_network(layout, hardware)
    layers = adapted_layers(network, settings)
    recipe = adapter_recipe(settings)
    bases = None
    if recipe.needs_bases:
        weights = {name: stored[f"{to_diffusers(name)}.weight"] for name in layers}
        bases = adapters.leading_bases(weights, recipe.rank, Cache(settings.cache, watch))
    attached = adapters.attach(layers, recipe, bases)
    if start:
        start_from(start, network, attached)
    return Adapted(network, attached, list(network.layers), min(map(block_of, layers)))


class AceStep(AdapterTrainee[AceStepSettings, Models]):
    def __init__(self, assignment: AceStepAssignment, encoded: Encoded, checkpointed: int, watch: Watch) -> None:
        estimates = AceStepCosts(assignment)
        settings = assignment.settings
        self.layout = estimates.transformer
        loaded = adapted(self.layout, settings, assignment.hardware, watch, starting_adapter(settings))
        super().__init__(estimates, loaded, checkpointed, watch, self.layout.frame_rate)
        self.network = cast(Network, loaded.model)
        self.encodings, self.hints, self.planned = encoded
        self.null = self.hardware.put(read_null(self.layout))
        self.silence = self.hardware.put(read_silence(self.layout))
        self._windows = {item.name: windows(item, self.layout, settings) for item in assignment.items}
        self._previewed_song = estimates.previewed_song()
        self._playback = estimates.playback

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
        training = all(draw.timestep is None for draw in draws)
        noises = coupled_noise([clip.clean for clip in clips], generators, self.settings.ot_coupling and training)
        dropout = condition_dropout(self.settings.cfg_dropout_prob, self.layout)
        for draw, generator, placed, (clean, hints), noise in zip(
            draws, generators, places, clips, noises, strict=True
        ):
            timestep = noise_level(draw, generator, level_sampler(self.settings), self.layout)
            unprompted = torch.rand((), generator=generator) < dropout and training
            text = placed.window.text if hints is None else as_planned(placed.window.text)
            condition = self.null if unprompted else self.encodings.condition(text).read("rows")
            # For the adapter's dropout, which must not depend on the clips before this one.
            torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
            given = [condition] if hints is None else [condition, hints]
            yield Loss(self.loss(clean, noise, timestep, *given)[None], torch.tensor([timestep]))

    def loss(
        self, clean: Tensor, noise: Tensor, timestep: float, condition: Tensor, hints: Tensor | None = None
    ) -> Tensor:
        return clip_loss(self.network, clean, noise, timestep, condition, self.silence, self.hardware, hints)

    def _playing(self, folder: Path) -> AbstractContextManager[None]:
        return playing_adapter(self.network, folder)

    def preview(self, *, base: bool) -> Iterator[Rendering]:
        song = self._previewed_song
        clip = preview_window(song, self.layout, self.settings)
        playback = self._playback
        seed = self.settings.preview_seed
        unplanned = render(self.network, self.encodings, clip, song.prompt, playback, seed, base=base)
        yield replace(unplanned, note=UNPLANNED if self.planned else UNPLANNED + " " + NO_PLANNED_ROW)
        if self.planned:
            clip, hints = self.planned
            planned = render(self.network, self.encodings, clip, song.prompt, playback, seed, base=base, hints=hints)
            yield replace(planned, name="planned", note=PLANNED)

    def features(self, item: Item) -> Tensor:
        return self.encodings.latents(item).read("mean")

    def export(self, folder: Path, step: int) -> None:
        export.write_adapter(folder, self.adapters, self.settings, self.layout, step)
