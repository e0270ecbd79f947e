"""SAME-S and SAME-L on diffusers' AutoencoderSAME, with the chunks, windows and noise that it lacks."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import torch
from diffusers import AutoencoderSAME
from torch import Tensor, nn

from ...diffusion.tiling import tiled
from ...modeling.frozen import empty
from ...runtime.hardware import Hardware
from .layout import Half, Layout
from .load import fill_vae

Part = Literal["encoder", "decoder"]


def tiling(half: Half) -> tuple[int, int]:
    """A tile's size and margin, in frames.

    SAME-L's are the official ones. SAME-S sees no further than one chunk, so a thin margin gives the same latents.
    """
    return (24 * half.chunk, half.chunk) if half.chunk else (128, 16)


def empty_model(layout: Layout) -> AutoencoderSAME:
    """Both halves, with no weights."""
    with empty(), warnings.catch_warnings(action="ignore", category=FutureWarning):  # the files use the old weight_norm
        model = AutoencoderSAME(**layout.vae)
        for stage, half in ((model.encoder.blocks[0], layout.encoder), (model.decoder.blocks[0], layout.decoder)):
            if half.taps > 1 and stage.in_channels != stage.out_channels:
                mapping = nn.Conv1d(stage.in_channels, stage.out_channels, half.taps, padding="same")
                stage.mapping = nn.utils.weight_norm(mapping)
    return model


def _attended(stage: Any, half: Half, frames: Tensor) -> Tensor:
    """The stage's transformer layers over [frames, tokens in a frame, width]."""
    layers = stage.transformers
    x = frames.flatten(0, 1)
    if not half.chunk:
        position = torch.arange(len(x), device=x.device)
        near = (position[:, None] - position).abs() <= stage.sliding_window * frames.shape[1]
        for layer in layers:
            x = layer(x[None], attn_mask=near)[0]
        return x.view(frames.shape)
    size = half.chunk * frames.shape[1]
    split = len(layers) // 2 if half.shifted else len(layers)
    for group, edge in ((layers[:split], 0), (layers[split:], size // 2 * half.shifted)):
        chunks = torch.cat([x[:edge], x, x[len(x) - edge :]]).unflatten(0, (-1, size))
        for layer in group:
            chunks = layer(chunks)
        x = chunks.flatten(0, 1)[edge : edge + len(x)]
    return x.view(frames.shape)


def _padded(blocks: Iterable[Tensor], multiple: int) -> Iterator[Tensor]:
    length = 0
    for block in blocks:
        length += block.shape[-1]
        yield block
    if length % multiple:
        yield block.new_zeros(len(block), -length % multiple)


class Coder:
    """One half of the autoencoder. Signals are [channels, time] on the CPU, and flow through in pieces."""

    def __init__(self, layout: Layout, part: Part, model: Any, hardware: Hardware) -> None:
        self.layout = layout
        self.model = model
        self.hardware = hardware
        self.half = getattr(layout, part)
        self.encodes = part == "encoder"
        self._generator = torch.Generator()

    def __call__(self, blocks: Iterable[Tensor]) -> Iterator[Tensor]:
        """The same signal always gives the same result, its noise included."""
        self._generator.manual_seed(0)
        size, margin = tiling(self.half)
        per_frame = (self.layout.frame, 1) if self.encodes else (1, self.layout.frame)
        whole = _padded(blocks, per_frame[0] * max(self.half.chunk, 1))
        return tiled(self._tile, whole, size=size, margin=margin, per_frame=per_frame, whole_tiles=not self.half.chunk)

    def decoded(self, latents: Tensor, on_tile: Callable[[], None]) -> Tensor:
        """[frames, channels] as [2, samples]."""
        pieces = []
        for piece in self([latents.T]):
            pieces.append(piece)
            on_tile()
        return torch.cat(pieces, 1)[:, : len(latents) * self.layout.frame]

    @torch.no_grad()
    def _tile(self, signal: Tensor) -> Tensor:
        with self.hardware.autocast():
            return (self._encode if self.encodes else self._decode)(self.hardware.put(signal)[None])[0].float().cpu()

    def _noisy(self, x: Tensor, spread: Tensor | float) -> Tensor:
        return x + spread * self.hardware.put(torch.randn(x.shape, generator=self._generator))

    def _new_tokens(self, stage: Any, frames: int, count: int) -> Tensor:
        tokens = stage.new_tokens.expand(frames, count, -1)
        return self._noisy(tokens, self.half.token_noise) if self.half.token_noise else tokens

    def _encode(self, audio: Tensor) -> Tensor:
        model = self.model
        stage = self.model.encoder.blocks[0]
        patches = stage.mapping(model.patch_embed.encode(audio))[0].T.unflatten(0, (-1, stage.stride))
        frames = _attended(stage, self.half, torch.cat([patches, self._new_tokens(stage, len(patches), 1)], 1))
        return model.bottleneck.encode(model.encoder.proj(frames[:, -1]).T[None]) / self.layout.scale

    def _decode(self, latents: Tensor) -> Tensor:
        model = self.model
        stage = self.model.decoder.blocks[0]
        latents = model.bottleneck.decode(latents * self.layout.scale)
        if self.half.latent_noise:
            latents = self._noisy(latents, self.half.latent_noise * model.bottleneck.running_std)
        seeds = model.decoder.proj(latents[0].T)[:, None]
        frames = _attended(stage, self.half, torch.cat([seeds, self._new_tokens(stage, len(seeds), stage.stride)], 1))
        return model.patch_embed.decode(stage.mapping(frames[:, 1:].flatten(0, 1).T[None]))


def load_coder(layout: Layout, part: Part, hardware: Hardware, storage: torch.dtype | None = None) -> Coder:
    model = empty_model(layout)
    other = "decoder" if part == "encoder" else "encoder"
    delattr(model, other)
    fill_vae(model, other, layout, hardware, storage)
    return Coder(layout, part, model, hardware)
