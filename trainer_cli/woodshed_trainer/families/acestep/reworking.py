"""What the network is given of the user's recording, as in diffusers' pipeline and the official app.

Both draw from the VAE's posterior. Its mean is taken here, so that a seed alone decides a take.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from woodshed_schemas.protocol.requests import SampleRequest

from ...data.songs.reworking import Rework
from ..shelf import stamps
from .codes import fetch_code_weights
from .conditioning import context_latents
from .layout import Layout
from .load import read_silence
from .loaded import Loaded
from .vae import posterior

_DECODED_MARGIN = 32  # frames on each side of the stretch, which is more than the decoder reaches


@dataclass(frozen=True)
class Source:
    rework: Rework
    latents: Tensor  # [frames, channels]
    layout: Layout

    @property
    def stretch(self) -> slice:
        """The frames to make anew, of which there is always one."""
        frames = len(self.latents)
        start = min(_frame(self.rework.start, self.layout), frames - 1)
        is_open_ended = self.rework.end >= self.rework.seconds
        end = frames if is_open_ended else _frame(self.rework.end, self.layout)
        return slice(start, max(start + 1, end))

    @property
    def decoded(self) -> slice:
        """The frames that must be turned into sound, since the rest is the recording's own."""
        stretch = self.stretch
        return slice(max(0, stretch.start - _DECODED_MARGIN), min(len(self.latents), stretch.stop + _DECODED_MARGIN))

    def repainting_context(self, frames: int) -> Tensor:
        """The recording with silence in the stretch, and a mask that asks for just that."""
        silence, _ = context_latents(read_silence(self.layout), frames).chunk(2, 1)
        source = torch.cat([self.latents, silence[len(self.latents) :]])
        mask = torch.zeros_like(source)
        source[self.stretch] = silence[self.stretch]
        mask[self.stretch] = 1
        return torch.cat([source, mask], 1)


def _frame(seconds: float, layout: Layout) -> int:
    return math.floor(seconds * layout.frame_rate + 1e-6)


def encoded(request: SampleRequest, rework: Rework, loaded: Loaded) -> Source:
    """A part of a frame at the end is dropped."""
    layout = loaded.layout
    watch = loaded.rig.watch

    def encode() -> Tensor:
        audio = torch.from_numpy(rework.at_rate(layout.sample_rate)).T
        blocks = []
        for block in loaded.encoder()(audio.split(layout.sample_rate)):
            blocks.append(block)
            done = sum(map(len, blocks)) / layout.frame_rate
            watch.phase("encode", min(done, rework.seconds), rework.seconds, "listening to your recording")
            watch.check()
        return posterior(torch.cat(blocks))[0].cpu()

    assert request.audio
    key = "recording", stamps(request.audio, layout.sources.vae.path), loaded.rig.hardware, request.extend
    return Source(rework, loaded.rig.shelf.result(key, encode), layout)


def cover_hints(request: SampleRequest, source: Source, loaded: Loaded) -> Tensor:
    """Audio codes keep a recording's outline and lose its sound, so a cover follows them as it would a plan."""
    fetch_code_weights(request.model, loaded.layout, loaded.rig.watch)
    codes = loaded.tokenizer()(source.latents)
    return loaded.detokenizer()(codes)[: len(source.latents)]
