"""ACE-Step's planner on the one loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from woodshed_schemas.models.planner import TOKENIZER
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.requests import ExportRequest, SampleRequest, Written
from woodshed_schemas.settings import PlannerSettings

from ... import adapters
from ...data.draw import Draw
from ...modeling import frozen
from ...modeling.rates import NARROWEST_MODEL
from ...runtime.hardware import CPU, META, Hardware
from ...runtime.watch import Watch
from ...state.history import Probe
from ...storage.cache import Cache
from ...storage.fingerprint import fingerprint
from ..acestep.adapter_file import start_from
from ..acestep.adapter_owners import PLANNER
from ..acestep.choices import block_of
from ..acestep.codes import SongCodes, codes_digest, fetch_code_weights
from ..acestep.encoding import Digests, Encodings
from ..acestep.planner.adapter_file import playing_planner_adapter
from ..acestep.planner.locating import blaming, locate_planner
from ..acestep.planner.model import Planner, load_planner
from ..acestep.planner.text import CODES_PER_SECOND
from ..acestep.previews import example
from ..base import Family, Loss, Narrowest, Needs, Rendering, Speeds, in_eval_mode
from ..song_settings import starting_adapter
from . import costs, export, paging, previews, sample
from .choices import adapted_layers, adapter_recipe
from .encoding import Song, context_of, expected_codes, form_of, song_of
from .layout import Layout, locate
from .loss import parts_of, token_losses
from .readme import EXPERIMENTAL
from .speeds import measure_speeds


class AceStepPlanner(Family[PlannerSettings]):
    frames_per_second = CODES_PER_SECOND

    def __init__(self, settings: PlannerSettings, hardware: Hardware, watch: Watch) -> None:
        super().__init__(settings, hardware, watch)
        self._songs: dict[str, Song] = {}  # by name

    @cached_property
    def layout(self) -> Layout:
        """Until `fetch` replaces it, the models may have no weights."""
        return locate(self.settings, self.watch, weights=False)

    def fetch(self) -> str:
        settings = self.settings
        self.layout = locate(settings, self.watch)
        folder = self.layout.folder
        self.watch.note(self.layout.sources_note)
        load_planner(folder, META)
        with blaming("codes_model"):
            fetch_code_weights(settings.codes_model, self.layout.codes, self.watch)
        encodings = self._song_codes(Cache(settings.cache, self.watch)).encodings
        files = [folder / "config.json", folder / TOKENIZER, *weight_files(folder)]
        return fingerprint(files, self.watch, settings.cache) + encodings.digests.vae + codes_digest(encodings)

    def _song_codes(self, cache: Cache) -> SongCodes:
        digests = Digests.of(self.layout.codes, self.watch, self.settings.cache)
        return SongCodes(Encodings(self.layout.codes, digests, self.hardware, cache))

    def song(self, item: Item) -> Song:
        """Until it is encoded, its codes are counted from its length."""
        if item.name not in self._songs:
            self._songs[item.name] = song_of(item, expected_codes(item, self.layout), self.layout, self.settings)
        return self._songs[item.name]

    def needs(self, items: Sequence[Item]) -> Needs:
        seconds = [item.seconds or 0 for item in items]
        return costs.needs(self.layout, self.settings, self.hardware, list(map(self.song, items)), seconds)

    def sources(self) -> str:
        return self.layout.sources_note

    def measure_speeds(self, items: Sequence[Item], cache: Cache) -> Speeds:
        uncached = list({item.digest: item for item in items}.values())
        if not self.layout.download:
            encodings = self._song_codes(cache).encodings
            uncached = [item for item in uncached if not encodings.latents(item).path.exists()]
        songs = list(map(self.song, items))
        return measure_speeds(self.layout, self.settings, self.hardware, songs, self._requests(items), uncached)

    def narrowest_precision(self, items: Sequence[Item]) -> Narrowest:
        return "int8" if self.layout.empty.config.hidden_size >= NARROWEST_MODEL else "fp32"

    def review(self, items: Sequence[Item]) -> str:
        settings = self.settings
        self.watch.note(EXPERIMENTAL)
        cut = [item for item in items if not self.song(item).whole]
        for item in cut:
            kept = self.song(item).codes / CODES_PER_SECOND
            if kept < settings.clip_seconds:
                self.watch.warn(
                    f"{item.name} is too long for the planner's context of {context_of(self.layout, settings):,} "
                    f"tokens, so only its first {kept:.0f} s are used; shorten its lyrics, or split it."
                )
        return f"{len(cut)} of {len(items)} songs are cut short, so their endings are not learned." if cut else ""

    def encode(self, items: Sequence[Item], cache: Cache) -> None:
        self.codes = self._song_codes(cache)
        if start := starting_adapter(self.settings):  # one that does not fit is refused before the hours of encoding
            self._adapted(self.layout.folder, CPU, start)
        with blaming("codes_model"):
            self.codes.fill(items)
        for item in items:
            (count,) = self.codes.entry(item).shape("codes")
            self._songs[item.name] = song_of(item, count, self.layout, self.settings)

    def _adapted(self, folder: Path, hardware: Hardware, start: Path | None) -> tuple[Planner, adapters.Adapters]:
        model = load_planner(folder, hardware)
        attached = adapters.attach(adapted_layers(model, self.settings), adapter_recipe(self.settings))
        if start:
            start_from(start, model, attached, PLANNER)
        return model, attached

    def load(self, recompute: int) -> torch.nn.Module:
        self.model, self.adapters = self._adapted(self.layout.folder, self.hardware, starting_adapter(self.settings))
        # The lowest are differentiated last, when the others' activations are gone. Those below keep nothing.
        for block in self.blocks()[min(map(block_of, self.adapters.layers)) :][:recompute]:
            frozen.recompute(block)
        paging.page(self.model)
        return self.model.train()

    def blocks(self) -> Sequence[torch.nn.Module]:
        return list(self.model.layers)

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
            losses = token_losses(self.model, prompt, target, self.hardware)
            parts = parts_of(len(think), len(target)) if think and draw.level is not None else {}
            yield Loss(
                losses.mean()[None], torch.zeros(1), parts={name: losses[at].mean()[None] for name, at in parts.items()}
            )

    def effort(self, item: Item) -> float:
        return self.song(item).tokens

    def draw_effort(self, draw: Draw) -> float:
        song = self.song(draw.item)
        form = form_of(draw, self.settings.cfg_dropout_prob)
        return len(song.wordings[form].prompt) + song.target_tokens(form)

    def draw_weight(self, draw: Draw) -> float:
        return self.song(draw.item).target_tokens(form_of(draw, self.settings.cfg_dropout_prob))

    def probes(self, held_out: Sequence[Item]) -> list[Probe]:
        """The parts of each song's target, weighted so that their mean is the loss per token."""
        tokens = {}
        for item in held_out:
            song = self.song(item)
            for part, at in parts_of(len(song.wordings["full"].think), song.target_tokens()).items():
                tokens[item.name, part] = at.stop - at.start
        usual = fmean(tokens.values()) if tokens else 1
        return [Probe(item=name, window=0, level=0, part=part, weight=n / usual) for (name, part), n in tokens.items()]

    def evaluating(self, *, base: bool = False) -> AbstractContextManager[None]:
        return in_eval_mode(self.model, self.adapters.disabled() if base else nullcontext())

    def exported(self, folder: Path) -> AbstractContextManager[None]:
        return in_eval_mode(self.model, playing_planner_adapter(self.model, folder, argument="run"))

    def _requests(self, items: Sequence[Item]) -> list[previews.Request]:
        return previews.requests(self.song(example(items)), self.settings)

    def preview(self, items: Sequence[Item], *, base: bool) -> Iterator[Rendering]:
        vocabulary = self.layout.vocabulary
        seed = self.settings.preview_seed
        for request in self._requests(items):
            with paging.resident(self.model):
                rendering = previews.render(self.model, vocabulary, self.hardware, self.watch, request, seed, base=base)
            yield rendering

    def preview_cost(self, items: Sequence[Item]) -> float:
        songs = list(map(self.song, items))
        return costs.preview_passes(songs, self._requests(items), self.hardware, self.settings.batch_size)

    def features(self, item: Item) -> Tensor:
        return self.codes.entry(item).read("codes")

    def export(self, folder: Path, step: int) -> None:
        export.write_adapter(folder, self.adapters, self.settings, step)

    def export_checkpoint(self, checkpoint: Path, folder: Path, step: int) -> None:
        model, attached = self._adapted(locate_planner(self.settings.model, self.watch)[0], CPU, None)
        self.restore(model, checkpoint)
        export.write_adapter(folder, attached, self.settings, step)

    @classmethod
    def sample(cls, request: SampleRequest, hardware: Hardware, watch: Watch) -> Written:
        return sample.sample(request, hardware, watch)

    @classmethod
    def convert(cls, request: ExportRequest, source: Path, settings: PlannerSettings, watch: Watch) -> Written:
        return export.convert(request, source, settings, watch)


FAMILY = AceStepPlanner
