"""Stable Audio 3 on the one loop."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from random import Random
from typing import cast

import torch

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import StableAudioSettings

from ...adapters import Weights, choose
from ...data.draw import Draw
from ...diffusion.coupling import coupled_noise
from ...diffusion.shifts import shift_by_length
from ...diffusion.timesteps import Played, draw_level, trunc_logit_normal
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..adapter_trainee import Adapted, AdapterTrainee
from ..song_settings import adapter_recipe, level_sampler, starting_adapter
from ..trainee import Loss, Rendering
from . import export, previews
from .adapter_file import Saved, adapt, read_adapter, swapped_in
from .encoding import Encodings, drawn_window
from .estimates import StableAudioAssignment, StableAudioCosts
from .layout import Layout
from .load import LOWERED, load_network
from .locating import locate
from .loss import Clip, Weighting, clip_loss
from .model import Network
from .playback import STEPS
from .playing import playing_adapter, read_any
from .sampling import schedule


def adapted(
    layout: Layout, settings: StableAudioSettings, hardware: Hardware, cache: Cache, start: Path | None
) -> Adapted:
    network = load_network(layout, hardware, LOWERED[settings.base_precision])
    names = list(choose(network.layers(), settings.include, settings.effective_exclude))
    recipe = adapter_recipe(settings)
    adapters = adapt(network, names, recipe, cache)
    if start:
        saved = read_adapter(start, "init_adapter")
        adapters.load(saved.rescaled(recipe.scale), saved.file, "init_adapter")
    return Adapted(network, adapters, list(network.transformer.transformer_blocks))


class StableAudio(AdapterTrainee[StableAudioSettings, Layout]):
    def __init__(
        self, assignment: StableAudioAssignment, encodings: Encodings, checkpointed: int, watch: Watch
    ) -> None:
        settings = assignment.settings
        self.layout = assignment.layout
        self._loaded = adapted(self.layout, settings, assignment.hardware, encodings.cache, starting_adapter(settings))
        super().__init__(StableAudioCosts(assignment), self._loaded, checkpointed, watch, 1 / self.layout.seconds_in(1))
        self.network = cast(Network, self._loaded.model)
        self.encodings = encodings

    def timestep(self, draw: Draw, generator: torch.Generator, clip: Clip) -> float:
        settings = self.settings
        layout = self.layout
        frames = layout.frames_in(clip.seconds) if settings.use_effective_length_for_schedule else self.encodings.window
        shift = partial(shift_by_length, length=frames, options=settings.distribution_shift_options or layout.shift)
        played = Played(schedule(STEPS, layout.frames_in(clip.seconds), layout.sampling_shift)[:-1], share=0.5)
        return draw_level(draw, generator, level_sampler(settings), trunc_logit_normal, played, shift)

    def _clip(self, draw: Draw) -> Clip:
        if draw.timestep is not None:
            window = min(self.encodings.window, self.layout.frames_in(draw.most_seconds)) if draw.most_seconds else None
            return self.encodings.cut(draw.item, Random(draw.seed), augment=False, window=window)
        return self.encodings.cut(
            draw.item,
            Random(draw.seed),
            augment=True,
            window=drawn_window(draw, self.encodings.window, self.settings),
            mask=None,
        )

    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        """Clip by clip, each at its own length."""
        settings = self.settings
        training = draws[0].timestep is None
        clips = [self._clip(draw) for draw in draws]
        generators = [draw.generator() for draw in draws]
        levels = list(map(self.timestep, draws, generators, clips))
        noises = coupled_noise([clip.latents for clip in clips], generators, settings.ot_coupling and training)
        for clip, noise, t in zip(clips, noises, levels, strict=True):
            with self.hardware.autocast():
                loss = clip_loss(
                    self.network, clip, noise, t, self.layout.objective, Weighting.of(settings), self.hardware
                )
            yield loss

    def _rounded(self) -> AbstractContextManager[None]:
        return swapped_in(self.adapters)

    def _playing(self, folder: Path) -> AbstractContextManager[None]:
        saved = read_any(folder)
        own = adapter_recipe(self.settings)
        # The trained adapters can hold their own file even while the frozen weights are sharded or in int8.
        if isinstance(saved, Saved) and self._can_hold(saved):
            return swapped_in(self.adapters, saved.rescaled(own.scale), saved.file)
        if isinstance(saved, Saved) and saved.recipe.needs_bases:
            locate(self.settings.model, self.watch, bases=True)
        return playing_adapter(self.network, saved, 1, self.encodings.cache)

    def _can_hold(self, saved: Saved) -> bool:
        def shapes(weights: Weights) -> dict[tuple[str, str], torch.Size]:
            return {(layer, name): tensor.shape for layer, own in weights.items() for name, tensor in own.items()}

        return shapes(saved.weights) == shapes(self.adapters.weights())

    def preview(self, *, base: bool) -> Iterator[Rendering]:
        return previews.render(self.network, self.encodings, self.costs.trained, base=base)

    def features(self, item: Item) -> torch.Tensor:
        return self.encodings.features(item)

    def export(self, folder: Path, step: int) -> None:
        export.write_folder(folder, self._loaded, self.settings, step)
