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
from ..base import Speeds
from . import vae
from .costs import Costs
from .encoding import Encodings, polarities, prompt_of
from .model import Condition, Network, empty_model
from .synthetic import random_weights

_READ_RATE = 1.5e9  # bytes of a model a second, from the disk's cache into use
_DECODE_SPEED = 300  # times real time, for reading and resampling a song
_TEXT_LOAD = 2.0  # seconds for the libraries and the tokenizer
_TEXT_FLOPS = 7e9  # of one prompt in the released text encoder


def _sliced(costs: Costs, depth: int) -> Network:
    model = empty_model(replace(costs.layout, transformer=costs.layout.transformer | {"depth": depth}))
    fill(model, random_weights(model, costs.held), costs.hardware)
    # The last blocks' choice of layers stands for every block's.
    above = len(costs.blocks) - depth
    renumbered = {f".layers.{n}.": f".layers.{n + above}." for n in range(depth)}
    layers = {
        name: layer
        for name, layer in model.layers().items()
        if next((name.replace(old, new) for old, new in renumbered.items() if old in name), name) in costs.adapted
    } or {"any": model.transformer.proj_out}
    attach(layers, costs.recipe, random_bases(layers, costs.recipe.rank))
    if costs.hardware.int8:
        quantise_blocks(model.transformer.transformer_blocks)
    return model.train()


def _passes(costs: Costs, frames: int, depth: int) -> torch.Tensor:
    """Seconds of a forward pass, of its backward pass, and of a preview's forward pass."""
    hardware = costs.hardware
    model = _sliced(costs, depth)
    text = hardware.put(torch.randn(min(24, costs.layout.text_tokens), costs.config.cond_token_dim))

    def forward(frames: int) -> torch.Tensor:
        return model(hardware.put(torch.randn(frames, costs.layout.channels)), 0.5, Condition(text, 10))

    training = timing.pass_seconds(hardware, lambda: forward(frames))
    with torch.no_grad():
        preview, _ = timing.pass_seconds(hardware, lambda: forward(costs.preview_frames))
    return torch.tensor([*training, preview])


def _coding(costs: Costs) -> float:
    """Seconds for each frame of a long signal, in either direction."""
    layout = costs.layout
    (depth,) = costs.layout.vae["encoder_transformer_depths"]
    timed = min(depth, 2 if layout.encoder.chunk else 1)
    sliced = replace(layout, vae=layout.vae | {"encoder_transformer_depths": [timed]})
    model = vae.empty_model(sliced)
    del model.decoder
    fill(model, random_weights(model, costs.held), costs.hardware)
    coder = vae.Coder(sliced, "encoder", model, costs.hardware)
    size, margin = vae.tiling(layout.encoder)
    tile = torch.randn(2, size * layout.frame)
    return timing.usual_seconds(costs.hardware, lambda: list(coder([tile]))) * depth / timed / (size - 2 * margin)


def _decomposing(costs: Costs) -> float:
    """The SVDs of an -xs adapter, from a square one: each takes about m n² for n ≤ m."""
    side = costs.config.embed_dim
    square = timing.seconds(costs.hardware, lambda: torch.linalg.svd(torch.randn(side, side)))
    shapes = (sorted(sides(layer.weight.shape)) for layer in costs.adapted.values())
    return square * sum((n / side) ** 3 * (0.75 + 0.25 * m / n) for n, m in shapes)


def measure_speeds(costs: Costs, items: Sequence[Item], cache: Cache) -> Speeds:
    layout = costs.layout
    settings = costs.settings
    depth = len(costs.blocks)
    frames = round(fmean(costs.mean_frames(item) for item in items))
    timed = min(depth, 2)
    around = _passes(costs, frames, 0)
    forward, backward, preview = (around + (_passes(costs, frames, timed) - around) * depth / timed).tolist()
    coding = _coding(costs)

    encodings = Encodings(layout, settings, costs.hardware, cache)
    songs = [
        item.seconds or 0
        for item in items
        for polarity in polarities(item, settings)
        if item.kind == "audio" and (costs.download or not encodings.song_entry(item, polarity).path.exists())
    ]
    prompts = {prompt_of(item, settings) for item in items}
    texts = sum(bool(costs.download) or not encodings.text_entry(prompt).path.exists() for prompt in prompts)
    tail = 2 * vae.tiling(layout.encoder)[1]
    encode = sum((layout.frames_in(seconds) + tail) * coding + seconds / _DECODE_SPEED for seconds in songs)
    if texts:
        width = costs.config.cond_token_dim / 768
        encode += _TEXT_LOAD + texts * _TEXT_FLOPS * width**2 * forward / costs.forward_flops(frames)

    load = costs.needs(items).weights / _READ_RATE + (_decomposing(costs) if costs.recipe.needs_bases else 0)
    short_pass = (forward + backward) * min(1, layout.frames_in(timing.CHECK_SECONDS) / frames)
    load += timing.quantising_seconds(costs.hardware, costs.blocks, short_pass)
    forwards, decodes = costs.preview_counts()
    previewing = forwards * preview + decodes * costs.preview_frames * coding
    return Speeds(forward * settings.batch_size, backward * settings.batch_size, encode, load, previewing)
