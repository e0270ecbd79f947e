"""ACE-Step's planner on the one loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from woodshed_schemas.models.adapter_header import PLANNER
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import PlannerSettings

from ... import adapters
from ...data.draw import Draw
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ..acestep.adapter_file import start_from
from ..acestep.choices import block_of
from ..acestep.codes import SongCodes
from ..acestep.planner.adapter_file import playing_planner_adapter
from ..acestep.planner.model import Planner, load_planner
from ..acestep.planner.text import CODES_PER_SECOND
from ..adapter_trainee import Adapted, AdapterTrainee
from ..song_settings import starting_adapter
from ..trainee import Loss, Rendering
from . import export, paging, previews
from .choices import adapted_layers, adapter_recipe
from .encoding import Song, form_of
from .estimates import PlannerAssignment, PlannerCosts
from .layout import Layout
from .loss import parts_of, token_losses


def adapted(folder: Path, settings: PlannerSettings, hardware: Hardware, start: Path | None) -> Adapted:
    model = load_planner(folder, hardware)
    layers = adapted_layers(model, settings)
    attached = adapters.attach(layers, adapter_recipe(settings))
    if start:
        start_from(start, model, attached, PLANNER)
    return Adapted(model, attached, list(model.layers), min(map(block_of, layers)))


class AceStepPlanner(AdapterTrainee[PlannerSettings, Layout]):
    def __init__(self, assignment: PlannerAssignment, codes: SongCodes, checkpointed: int, watch: Watch) -> None:
        settings = assignment.settings
        self.layout = assignment.layout
        counts = {item.name: codes.entry(item).shape("codes")[0] for item in assignment.items}
        self._estimates = PlannerCosts(assignment, counts)
        loaded = adapted(self.layout.folder, settings, assignment.hardware, starting_adapter(settings))
        super().__init__(self._estimates, loaded, checkpointed, watch, CODES_PER_SECOND)
        self.network = cast(Planner, loaded.model)
        self.codes = codes
        paging.page(self.network)

    def song(self, item: Item) -> Song:
        return self._estimates.song(item)

    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        vocabulary = self.layout.vocabulary
        for draw in draws:
            song = self.song(draw.item)
            prompt, think = song.wordings[form_of(draw, self.settings.cfg_dropout_prob)]
            count = int(min(song.codes, (draw.most_seconds or math.inf) * CODES_PER_SECOND))
            target = think + vocabulary.code_ids(self.features(draw.item)[:count].tolist())
            if song.whole and count == song.codes:
                target.append(vocabulary.end)
            # For the adapter's dropout, which must not depend on the songs before this one.
            torch.default_generator.manual_seed(draw.seed + 1)
            losses = token_losses(self.network, prompt, target, self.hardware)
            parts = parts_of(len(think), len(target)) if think and draw.timestep is not None else {}
            yield Loss(
                losses.mean()[None], torch.zeros(1), parts={name: losses[at].mean()[None] for name, at in parts.items()}
            )

    def draw_weight(self, draw: Draw) -> float:
        return self.song(draw.item).target_tokens(form_of(draw, self.settings.cfg_dropout_prob))

    def _playing(self, folder: Path) -> AbstractContextManager[None]:
        return playing_planner_adapter(self.network, folder, argument="run")

    def preview(self, *, base: bool) -> Iterator[Rendering]:
        vocabulary = self.layout.vocabulary
        seed = self.settings.preview_seed
        for request in self._estimates.requests():
            with paging.resident(self.network):
                rendering = previews.render(
                    self.network, vocabulary, self.hardware, self.watch, request, seed, base=base
                )
            yield rendering

    def features(self, item: Item) -> Tensor:
        return self.codes.entry(item).read("codes")

    def export(self, folder: Path, step: int) -> None:
        export.write_adapter(folder, self.adapters, self.settings, step)
