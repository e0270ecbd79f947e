"""What the network is given of the user's recording: the inpainting condition that it trains with."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from woodshed_schemas.protocol.requests import SampleRequest

from ...data.songs.reworking import Rework
from ..shelf import stamps
from .encoding import encode_song
from .loaded import Loaded


def given_frames(request: SampleRequest, rework: Rework, loaded: Loaded, frames: int) -> Tensor:
    """As `Condition.given`. What follows the piece's end is not given, as in the official code."""
    layout = loaded.layout
    watch = loaded.rig.watch
    done = 0.0

    def advance(seconds: float) -> None:
        nonlocal done
        done = min(done + seconds, rework.seconds)
        watch.phase("encode", done, rework.seconds, "listening to your recording")
        watch.check()

    def encode() -> Tensor:
        song = encode_song(loaded.coder("encoder"), [torch.from_numpy(rework.at_rate(layout.rate))], advance)
        return song["latents"][: int(song["valid"])]

    assert request.audio
    key = "recording", stamps(request.audio, *layout.files("vae")), loaded.rig.hardware, request.extend
    latents = loaded.rig.shelf.result(key, encode)[:frames]
    kept = torch.ones(len(latents), 1)
    frame_seconds = layout.seconds_in(1)
    kept[math.floor(rework.start / frame_seconds) : math.ceil(rework.end / frame_seconds)] = 0
    return functional.pad(torch.cat([kept, latents * kept], 1), (0, 0, 0, frames - len(latents)))
