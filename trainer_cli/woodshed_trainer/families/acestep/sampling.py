"""Making music: Euler steps with adaptive projected guidance or the wavelet correction, then the VAE."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from diffusers.guiders.adaptive_projected_guidance import MomentumBuffer, normalized_guidance
from torch import Tensor
from torch.nn import functional

from ...modeling import constants
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from .conditioning import context_latents
from .layout import Layout
from .load import load_vae_decoder, read_null, read_silence
from .model import Network
from .playback import Playback
from .vae import Stage


class Hinted(NamedTuple):
    """What a plan gives the network in place of silence and the plain condition."""

    hints: Tensor
    condition: Tensor
    share: float = 1  # of the steps, which are the first ones, as in the official app; diffusers blends instead


def dcw(x: Tensor, denoised: Tensor, t: Tensor, low: float = 0.05, high: float = 0.02) -> Tensor:
    """Yu et al. (2026), arXiv:2604.16044: push each Haar band of a step's result away from the clean estimate."""
    difference = x - denoised
    pairs = functional.pad(difference, (0, 0, 0, len(x) % 2)).unflatten(0, (-1, 2))
    slow = pairs.mean(1).repeat_interleave(2, 0)[: len(x)]
    return x + t * low * slow + (1 - t) * high * (difference - slow)


@constants.sampling()
def generate(
    network: Network,
    layout: Layout,
    hardware: Hardware,
    noise: Tensor,
    condition: Tensor,
    playback: Playback,
    on_step: Callable[[int], None],
    hinted: Hinted | None = None,
    context: Tensor | None = None,
) -> Tensor:
    """The latents that `noise`, [frames, channels], leads to. `on_step` is called before each pass, and may raise.

    `context` is a source and its mask, in place of silence and a mask that asks for every frame.
    """
    x, null, silence, levels = map(hardware.put, (noise, read_null(layout), read_silence(layout), playback.schedule()))
    plain = context_latents(silence, len(noise)) if context is None else hardware.put(context)
    given = [(hardware.put(condition), plain)] * playback.steps
    if hinted:
        count = int(playback.steps * hinted.share)
        given[:count] = [(hardware.put(hinted.condition), context_latents(silence, len(noise), hinted.hints))] * count
    momentum = MomentumBuffer(-0.75)

    def velocity(step: int, t: Tensor, rows: Tensor, context: Tensor) -> Tensor:
        on_step(step)
        with hardware.autocast():
            return network(x, t, rows, context)

    for step, (t, following) in enumerate(pairwise(levels)):
        rows, context = given[step]
        heading = velocity(step, t, rows, context)
        if playback.guidance > 1:
            heading = normalized_guidance(
                heading,
                velocity(step, t, null, context),
                playback.guidance - 1,
                momentum,
                eta=0,
                norm_threshold=2.5,
                use_original_formulation=True,
                norm_dim=0,  # along time
            )
        stepped = x + (following - t) * heading
        x = dcw(stepped, x - t * heading, t) if playback.dcw else stepped
    return x.cpu()


def decoded(latents: Tensor, decoder: Stage, on_block: Callable[[int], None]) -> np.ndarray:
    """The sound, as [channels, samples]. `on_block` is given the samples so far, and may raise."""
    blocks = []
    done = 0
    for block in decoder([latents]):
        blocks.append(block)
        done += len(block)
        on_block(done)
    return torch.cat(blocks).T.contiguous().numpy()


def decode(latents: Tensor, layout: Layout, hardware: Hardware, watch: Watch) -> np.ndarray:
    """With a decoder that is loaded for this alone."""
    return decoded(latents, load_vae_decoder(layout, hardware.device), lambda done: watch.check())
