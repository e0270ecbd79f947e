"""How fast this machine is: two blocks and one autoencoder layer at their true width, on random weights."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch

from woodshed_schemas.protocol.items import Item

from ...adapters import attach, random_bases, sides
from ...modeling import timing
from ...modeling.frozen import fill
from ...modeling.products import quantise_blocks
from ...storage.cache import Cache
from ..costs import Speeds
from . import vae
from .costs import Sizes
from .encoding import Encodings, polarities, prompt_of
from .model import Condition, Network, empty_model
from .synthetic import random_weights

_READ_RATE = 1.5e9  # bytes of a model a second, from the disk's cache into use
_DECODE_SPEED = 300  # times real time, for reading and resampling a song
_TEXT_LOAD = 2.0  # seconds for the libraries and the tokenizer
_TEXT_FLOPS = 7e9  # of one prompt in the released text encoder


def _sliced(sizes: Sizes, depth: int) -> Network:
    model = empty_model(replace(sizes.layout, transformer=sizes.layout.transformer | {"depth": depth}))
    fill(model, random_weights(model, sizes.held), sizes.hardware)
    # The last blocks' choice of layers stands for every block's.
    above = len(sizes.blocks) - depth
    renumbered = {f".layers.{n}.": f".layers.{n + above}." for n in range(depth)}
    layers = {
        name: layer
        for name, layer in model.layers().items()
        if next((name.replace(old, new) for old, new in renumbered.items() if old in name), name) in sizes.adapted
    } or {"any": model.transformer.proj_out}
    attach(layers, sizes.recipe, random_bases(layers, sizes.recipe.rank))
    if sizes.hardware.int8:
        quantise_blocks(model.transformer.transformer_blocks)
    return model.train()


def _passes(sizes: Sizes, frames: int, depth: int) -> torch.Tensor:
    """Seconds of a forward pass, and of its backward pass."""
    hardware = sizes.hardware
    model = _sliced(sizes, depth)
    text = hardware.put(torch.randn(min(24, sizes.layout.text_tokens), sizes.config.cond_token_dim))

    def forward() -> torch.Tensor:
        return model(hardware.put(torch.randn(frames, sizes.layout.channels)), 0.5, Condition(text, 10))

    return torch.tensor(timing.pass_seconds(hardware, forward))


def _coding(sizes: Sizes) -> float:
    """Seconds for each frame of a long signal, in either direction."""
    layout = sizes.layout
    (depth,) = sizes.layout.vae["encoder_transformer_depths"]
    timed = min(depth, 2 if layout.encoder.chunk else 1)
    sliced = replace(layout, vae=layout.vae | {"encoder_transformer_depths": [timed]})
    model = vae.empty_model(sliced)
    del model.decoder
    fill(model, random_weights(model, sizes.held), sizes.hardware)
    coder = vae.Coder(sliced, "encoder", model, sizes.hardware)
    size, margin = vae.tiling(layout.encoder)
    tile = torch.randn(2, size * layout.frame)
    return timing.usual_seconds(sizes.hardware, lambda: list(coder([tile]))) * depth / timed / (size - 2 * margin)


def _decomposing(sizes: Sizes) -> float:
    """The SVDs of an -xs adapter, from a square one: each takes about m n² for n ≤ m."""
    side = sizes.config.embed_dim
    square = timing.seconds(sizes.hardware, lambda: torch.linalg.svd(torch.randn(side, side)))
    shapes = (sorted(sides(layer.weight.shape)) for layer in sizes.adapted.values())
    return square * sum((n / side) ** 3 * (0.75 + 0.25 * m / n) for n, m in shapes)


def measure_speeds(sizes: Sizes, items: Sequence[Item], cache: Cache) -> Speeds:
    layout = sizes.layout
    settings = sizes.settings
    depth = len(sizes.blocks)
    frames = round(fmean(sizes.mean_frames(item) for item in items))
    timed = min(depth, 2)
    around = _passes(sizes, frames, 0)
    forward, backward = (around + (_passes(sizes, frames, timed) - around) * depth / timed).tolist()
    coding = _coding(sizes)

    encodings = Encodings(layout, settings, sizes.hardware, cache)
    songs = [
        item.seconds or 0
        for item in items
        for polarity in polarities(item, settings)
        if item.kind == "audio" and (sizes.download or not encodings.song_entry(item, polarity).path.exists())
    ]
    prompts = {prompt_of(item, settings) for item in items}
    texts = sum(bool(sizes.download) or not encodings.text_entry(prompt).path.exists() for prompt in prompts)
    tail = 2 * vae.tiling(layout.encoder)[1]
    encode = sum((layout.frames_in(seconds) + tail) * coding + seconds / _DECODE_SPEED for seconds in songs)
    if texts:
        width = sizes.config.cond_token_dim / 768
        encode += _TEXT_LOAD + texts * _TEXT_FLOPS * width**2 * forward / sizes.forward_flops(frames)

    load = sizes.needs(items).weights / _READ_RATE + (_decomposing(sizes) if sizes.recipe.needs_bases else 0)
    short_pass = (forward + backward) * min(1, layout.frames_in(timing.CHECK_SECONDS) / frames)
    load += timing.quantising_seconds(sizes.hardware, sizes.blocks, short_pass)
    return Speeds(forward * settings.batch_size, backward * settings.batch_size, encode, load)
