"""What a run of the planner would take."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import PlannerSettings

from ...data.draw import Draw
from ...modeling.rates import NARROWEST_MODEL
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...state.history import Method, Probe
from ...storage.cache import Cache
from ..acestep.codes import SongCodes
from ..acestep.encoding import Digests, Encodings
from ..acestep.planner.text import CODES_PER_SECOND
from ..acestep.previews import example
from ..assignment import Assignment
from ..costs import Costs, Narrowest, Needs, PreviewRule, Speeds
from . import costs, previews
from .encoding import Song, context_of, expected_codes, form_of, song_of
from .layout import Layout
from .loss import parts_of
from .readme import EXPERIMENTAL
from .speeds import measure_speeds

PlannerAssignment = Assignment[PlannerSettings, Layout]


def song_codes(layout: Layout, settings: PlannerSettings, hardware: Hardware, cache: Cache) -> SongCodes:
    digests = Digests.of(layout.codes, cache.watch, settings.cache)
    return SongCodes(Encodings(layout.codes, digests, hardware, cache))


class PlannerCosts(Costs[PlannerSettings, Layout]):
    # Its loss rewards copying and looping, which only a sampled plan shows. So those are worth more time.
    preview_rule = PreviewRule(seconds=180, of_best=True)
    method = Method(
        learns_by="guessing each next token of",
        draws="other songs",
        noisy=False,
        preview="plan",
        flaws="loops and early endings",
        flawless="neither loop nor end early",
    )

    def __init__(self, assignment: PlannerAssignment, counts: Mapping[str, int] | None = None) -> None:
        """`counts` has each song's number of codes, by its name. Until it is encoded, its length must tell."""
        super().__init__(assignment)
        counts = counts or {item.name: expected_codes(item, self.layout) for item in self.items}
        self.songs = {item.name: song_of(item, counts[item.name], self.layout, self.settings) for item in self.items}

    def song(self, item: Item) -> Song:
        return self.songs[item.name]

    def requests(self) -> list[previews.Request]:
        return previews.requests(self.song(example(self.trained)), self.settings)

    def needs(self) -> Needs:
        seconds = [item.seconds or 0 for item in self.items]
        return costs.needs(self.layout, self.settings, self.hardware, list(self.songs.values()), seconds, self.download)

    def narrowest_precision(self) -> Narrowest:
        return "int8" if self.layout.empty.config.hidden_size >= NARROWEST_MODEL else "fp32"

    def preview_passes(self) -> float:
        songs = list(self.songs.values())
        width = self.layout.empty.config.hidden_size
        return costs.preview_passes(songs, self.requests(), width, self.hardware, self.settings.batch_size)

    def time_slice(self, cache: Cache) -> Speeds:
        uncached = list({item.digest: item for item in self.items}.values())
        if not self.download:
            encodings = song_codes(self.layout, self.settings, self.hardware, cache).encodings
            uncached = [item for item in uncached if not encodings.latents(item).path.exists()]
        return measure_speeds(self.layout, self.settings, self.hardware, list(self.songs.values()), uncached)

    def review(self, watch: Watch) -> str:
        settings = self.settings
        watch.note(EXPERIMENTAL)
        cut = [item for item in self.items if not self.song(item).whole]
        for item in cut:
            kept = self.song(item).codes / CODES_PER_SECOND
            if kept < settings.clip_seconds:
                watch.warn(
                    f"{item.name} is too long for the planner's context of {context_of(self.layout, settings):,} "
                    f"tokens, so only its first {kept:.0f} s are used; shorten its lyrics, or split it."
                )
        return f"{len(cut)} of {len(self.items)} songs are cut short, so their endings are not learned." if cut else ""

    def effort(self, item: Item) -> float:
        return self.song(item).tokens

    def draw_effort(self, draw: Draw) -> float:
        song = self.song(draw.item)
        form = form_of(draw, self.settings.cfg_dropout_prob)
        return len(song.wordings[form].prompt) + song.target_tokens(form)

    def probes(self, held_out: Sequence[Item]) -> list[Probe]:
        """The parts of each song's target, weighted so that their mean is the loss per token."""
        tokens = {}
        for item in held_out:
            song = self.song(item)
            for part, at in parts_of(len(song.wordings["full"].think), song.target_tokens()).items():
                tokens[item.name, part] = at.stop - at.start
        usual = fmean(tokens.values()) if tokens else 1
        return [
            Probe(item=name, window=0, timestep=0, part=part, weight=n / usual) for (name, part), n in tokens.items()
        ]
