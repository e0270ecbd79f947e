"""The previews: plans that are sampled, checked and drawn. They make no sound, so the transformer is never loaded."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from woodshed_schemas.settings import PlannerSettings

from ...modeling.cross_entropy import fused_token_losses
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ..acestep.planner import text
from ..acestep.planner.decoding import Drawing
from ..acestep.planner.model import Planner
from ..acestep.planner.text import BEFORE_CODES, Metadata, Vocabulary
from ..acestep.planner.writing import Plan, code_count, write_plan
from ..acestep.text import opening
from ..trainee import Rendering
from . import flaws
from .encoding import Song

# A code is six digits, each of so many levels (Mentzer et al., 2023, finite scalar quantisation).
_LEVELS = torch.tensor([8, 8, 8, 5, 5, 5])
_PICTURE_SIDE = 300


class Request(NamedTuple):
    name: str
    caption: str
    lyrics: str
    metadata: Metadata
    codes: int  # how many are drawn, which may be fewer than the duration has


def requests(song: Song, settings: PlannerSettings) -> list[Request]:
    """A song's own prompt is the likeliest to bring out a copy, and only a plan that is whole can end early."""
    caption = song.metadata.caption or ""
    seconds = song.metadata.duration or 0
    shorter = min(settings.preview_seconds, seconds)
    count = code_count(shorter)
    own = Request("opening", caption, song.lyrics, song.metadata, count)
    new = Request(
        "short song",
        caption if settings.preview_prompt is None else settings.preview_prompt,
        opening(song.lyrics, shorter / seconds),
        replace(song.metadata, duration=shorter),
        count,
    )
    return [new] if new._replace(name=own.name) == own else [own, new]


def _end_chances(model: Planner, vocabulary: Vocabulary, hardware: Hardware, request: Request, plan: Plan) -> Tensor:
    before = text.prompt(request.caption, request.lyrics) + text.think(plan.metadata) + BEFORE_CODES
    tokens = hardware.put(torch.tensor(vocabulary.encode(before) + vocabulary.code_ids(plan.codes[:-1].tolist())))
    count = len(plan.codes)
    with hardware.autocast():
        hidden = model(tokens[None])[0, -count:]
        losses = fused_token_losses(hidden, model.head, tokens.new_full((count,), vocabulary.end))
    return losses.neg().exp().cpu()


def picture_of(codes: Tensor) -> Image.Image:
    """How alike each two moments are (Foote, 1999): a section is a bright square, and a loop makes stripes."""
    digits = codes[:, None] // (_LEVELS.cumprod(0) // _LEVELS) % _LEVELS / (_LEVELS - 1)
    likeness = (1 - torch.cdist(digits, digits) / math.sqrt(len(_LEVELS))).square()
    picture = Image.fromarray((255 * likeness).round().byte().numpy())
    return picture.resize((max(_PICTURE_SIDE, len(codes)),) * 2, Image.Resampling.NEAREST)


def render(
    model: Planner, vocabulary: Vocabulary, hardware: Hardware, watch: Watch, request: Request, seed: int, *, base: bool
) -> Rendering:
    def on_code(done: int, total: int) -> None:
        watch.phase("preview", done, total, f"a plan by {'the base model' if base else 'the adapter'}")
        watch.check()

    asked = request.caption, request.lyrics, request.metadata
    plan = write_plan(model, vocabulary, hardware, *asked, Drawing(seed=seed), on_code, most_codes=request.codes)
    end_chances = _end_chances(model, vocabulary, hardware, request, plan)
    found = flaws.loop(plan.codes), flaws.early_ending(end_chances, code_count(request.metadata.duration or 0))
    return Rendering(
        request.name,
        request.caption,
        picture=picture_of(plan.codes),
        codes=plan.codes,
        flaws=[flaw for flaw in found if flaw],
    )
