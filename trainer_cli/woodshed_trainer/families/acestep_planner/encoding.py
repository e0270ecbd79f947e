"""A song as the planner reads it: a prompt, and a target of metadata and codes."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import PlannerSettings

from ...data.draw import Draw
from ..acestep.codes import FRAMES_PER_CODE
from ..acestep.planner import text
from ..acestep.planner.text import BEFORE_CODES, CODES_PER_SECOND, UNCONDITIONAL, Metadata
from ..acestep.text import INSTRUMENTAL, opening
from .layout import Layout

# With every field of the metadata, with the four that the official app and ComfyUI send, or with no text at all.
Form = Literal["full", "short", "unconditional"]

_FEWEST_CODES = 10 * CODES_PER_SECOND  # a cut song is no shorter than the shortest that the official app plans


class Wording(NamedTuple):
    """The tokens before the codes."""

    prompt: list[int]
    think: list[int]  # the start of the target


@dataclass(frozen=True)
class Song:
    lyrics: str
    metadata: Metadata
    wordings: dict[Form, Wording]
    codes: int  # how many are trained on
    whole: bool  # if not, it states the length that is kept, and has no end token

    def target_tokens(self, form: Form = "full") -> int:
        return len(self.wordings[form].think) + self.codes + self.whole

    @property
    def tokens(self) -> int:
        """In its longest form."""
        return len(self.wordings["full"].prompt) + self.target_tokens()


def expected_codes(item: Item, layout: Layout) -> int:
    return math.ceil(layout.codes.frames(item.seconds or 0) / FRAMES_PER_CODE)


def context_of(layout: Layout, settings: PlannerSettings) -> int:
    return min(settings.context_tokens, layout.empty.config.max_position_embeddings)


def _worded(item: Item, lyrics: str, seconds: float, codes: int, layout: Layout, *, whole: bool) -> Song:
    encode = layout.vocabulary.encode
    language = item.language or ("unknown" if item.instrumental else None)  # as the official app labels those
    metadata = Metadata(item.bpm, item.prompt, seconds, item.keyscale, language, item.timesignature)
    prompt = encode(text.prompt(item.prompt, lyrics))
    wordings: dict[Form, Wording] = {
        "full": Wording(prompt, encode(text.think(metadata) + BEFORE_CODES)),
        "short": Wording(prompt, encode(text.think(metadata.short()) + BEFORE_CODES)),
        "unconditional": Wording(encode(UNCONDITIONAL), []),
    }
    return Song(lyrics, metadata, wordings, codes, whole)


def song_of(item: Item, codes: int, layout: Layout, settings: PlannerSettings) -> Song:
    """Whole, or else from its start for as long as `clip_seconds` and the context allow. It has `codes` in all."""
    lyrics = item.lyrics if item.sung and item.lyrics else INSTRUMENTAL
    song = _worded(item, lyrics, item.seconds or 0, codes, layout, whole=True)
    context = context_of(layout, settings)
    text_tokens = song.tokens - codes
    wanted = min(codes, math.ceil(settings.clip_seconds * CODES_PER_SECOND))
    kept = min(wanted, context - text_tokens)
    if kept < min(wanted, _FEWEST_CODES):
        raise SettingsError(
            f"The caption and lyrics of {item.name} take {text_tokens:,} tokens, which leaves the song no room in "
            f"the planner's context of {context:,}; shorten them, or leave the song out.",
            "data",
        )
    if kept == codes:
        return song
    seconds = kept / CODES_PER_SECOND
    if item.lines:
        lyrics = opening(lyrics, sum(line.start < seconds for line in item.lines) / len(item.lines))
    return _worded(item, lyrics, seconds, kept, layout, whole=False)


def form_of(draw: Draw, unconditional_share: float) -> Form:
    """The adapter also acts on the unconditional pass of guidance, so some draws train that."""
    if draw.most_seconds:  # a quick check, which a song's lyrics would make ten times as long
        return "unconditional"
    if draw.timestep is not None:
        return "full"
    unconditional, short = torch.rand(2, generator=draw.generator()).tolist()
    if unconditional < unconditional_share:
        return "unconditional"
    return "short" if short < 0.5 else "full"
