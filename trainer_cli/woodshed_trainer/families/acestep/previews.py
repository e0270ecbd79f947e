"""The preview: the opening of one training song, from the same noise at every step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings, SongSettings
from woodshed_schemas.userfiles.lyrics.rows import excerpt

from ...data.lyrics.cutting import lines_within, sung_spans
from ..trainee import Rendering
from .choices import Window, window_of
from .encoding import Encodings
from .layout import Layout
from .model import Network
from .playback import Playback
from .sampling import Hinted, decode, generate
from .text import opening

_LINE_RATE = 25  # lines are placed to a frame of the released models, which needs no model at hand


def _frames(seconds: float) -> int:
    return max(1, math.floor(seconds * _LINE_RATE + 1e-6))


def preview_lyrics(item: Item, seconds: float) -> str | None:
    """A whole song's words would be rushed in a few seconds, so a preview has its opening lines.

    Where the lines are timed, they are those that the song itself sings in so many seconds, once it begins to sing.
    """
    if not (item.lyrics and item.seconds) or seconds >= item.seconds:
        return item.lyrics
    if item.lines:
        spans = sung_spans(item.lines, _frames(item.seconds), _LINE_RATE)
        lines = lines_within(spans, spans[0, 0], spans[0, 0] + _frames(seconds))
        if lines:
            return excerpt(item.lyrics, lines[0], lines[-1])
    return opening(item.lyrics, seconds / item.seconds)


def preview_seconds(item: Item, settings: SongSettings) -> float:
    return min(settings.preview_seconds, settings.window_seconds(sung=item.sung))


def preview_window(item: Item, layout: Layout, settings: AceStepSettings) -> Window:
    seconds = preview_seconds(item, settings)
    item = item.model_copy(update={"lyrics": preview_lyrics(item, seconds)})
    return window_of(item, layout, seconds, settings.empty_lyrics)


def example(items: Sequence[Item]) -> Item:
    """The song whose labels stand for all: the first with a caption."""
    return next((item for item in items if item.caption), items[0])


def render(
    network: Network,
    encodings: Encodings,
    clip: Window,
    prompt: str,
    playback: Playback,
    seed: int,
    *,
    base: bool,
    hints: Tensor | None = None,
) -> Rendering:
    layout = encodings.layout
    watch = encodings.cache.watch
    noise = torch.randn(clip.frames, layout.channels, generator=torch.Generator().manual_seed(seed))

    def on_step(step: int) -> None:
        watch.phase("preview", step, playback.steps + 1, "the base model" if base else "the adapter")
        watch.check()

    condition = encodings.condition(clip.text).read("rows")
    hinted = None if hints is None else Hinted(hints, condition)
    latents = generate(network, layout, encodings.hardware, noise, condition, playback, on_step, hinted)
    on_step(playback.steps)
    audio = decode(latents, layout, encodings.hardware, watch)
    on_step(playback.steps + 1)
    return Rendering("sample", prompt, audio, layout.sample_rate, features=[latents])
