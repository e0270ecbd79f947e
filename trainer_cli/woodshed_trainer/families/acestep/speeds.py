"""How fast this machine is: two blocks and the VAE's encoder at their true width, on random weights."""

from collections.abc import Sequence

import torch
from diffusers import AceStepConditionEncoder, AceStepTransformer1DModel, AutoencoderOobleck
from torch import nn

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings

from ... import adapters
from ...modeling import frozen, timing
from ...modeling.products import quantise_blocks
from ...runtime.hardware import Hardware
from ..costs import Speeds
from ..song_settings import adapter_recipe
from . import vae
from .adapter_file import network_layers
from .choices import adapted_layers, block_of
from .conditioning import TIMBRE_FRAMES
from .costs import (
    forward_flops,
    parameter_count,
    stored_dtype,
    text_encoder_size,
    token_counts,
    typical_clip,
)
from .layout import Layout
from .load import empty_model
from .model import as_network
from .text import Text

_CPU_TIMED_FRAMES = 1500  # timing a whole song would take minutes, and from here time follows the arithmetic
_VAE_TIMED_SECONDS = 4
LOAD_RATE = 1e9  # bytes of weights a second, paged in or copied to a device


def time_network(layout: Layout, settings: AceStepSettings, hardware: Hardware, frames: int, rows: int) -> list[float]:
    """A clip's forward and backward pass: two blocks, one of each kind, scaled to all."""
    from .synthetic import random_weights  # it imports transformers

    whole = empty_model(AceStepTransformer1DModel, layout.transformer)
    names = list(adapted_layers(whole, settings))
    depth = len(whole.layers)
    model = empty_model(AceStepTransformer1DModel, layout.transformer | {"num_hidden_layers": min(depth, 2)})
    stored = stored_dtype(layout)
    frozen.fill(model, {name: weight.to(stored) for name, weight in random_weights(model).items()}, hardware)
    kinds = {name.split(".", 2)[2] for name in names}
    layers = {name: layer for name, layer in network_layers(model).items() if name.split(".", 2)[-1] in kinds}
    recipe = adapter_recipe(settings)
    adapters.attach(layers, recipe, adapters.random_bases(layers, recipe.rank))
    if hardware.int8:
        quantise_blocks(model.layers)
    as_network(model).train()

    def one_pass() -> torch.Tensor:
        sizes = (frames, layout.channels), (rows, model.condition_embedder.in_features), (frames, 2 * layout.channels)
        noisy, condition, context = (torch.randn(size, device=hardware.device) for size in sizes)
        return model(noisy.requires_grad_(), torch.tensor(0.5, device=hardware.device), condition, context)

    def times() -> torch.Tensor:
        return torch.tensor(timing.pass_seconds(hardware, one_pass))

    sliced = times()
    count = len(model.layers)
    model.layers = nn.ModuleList()
    ends = times()
    blocks = torch.tensor([depth, depth - min(map(block_of, names))])
    return (ends + (sliced - ends).clamp(min=0) / count * blocks).tolist()


def time_vae(layout: Layout, hardware: Hardware, dtype: torch.dtype) -> tuple[float, float]:
    """Loading it, and encoding a second of audio."""
    from .synthetic import random_weights

    stock = empty_model(AutoencoderOobleck, layout.vae).encoder
    stock.load_state_dict(random_weights(stock), assign=True)
    loaded: list[vae.Stage] = []
    loading = timing.seconds(hardware, lambda: loaded.append(vae.encoder(stock, hardware.device, dtype)))
    audio = torch.randn(_VAE_TIMED_SECONDS * layout.sample_rate, 2).split(layout.sample_rate)
    # Kernels are compiled or read from the cache at their first use.
    loading += timing.seconds(hardware, lambda: list(loaded[0]([audio[0][: layout.sample_rate // 10]])))
    return loading, timing.seconds(hardware, lambda: list(loaded[0](audio))) / _VAE_TIMED_SECONDS


def measure_speeds(
    layout: Layout,
    settings: AceStepSettings,
    hardware: Hardware,
    items: Sequence[Item],
    uncached: tuple[Sequence[Text], Sequence[Item]],
    more_work: float = 0,
) -> Speeds:
    """`more_work` is that of planning and of making hints, in uses of a weight on a token."""
    model = empty_model(AceStepTransformer1DModel, layout.transformer)
    texts, songs = uncached
    frames, rows = typical_clip(layout, settings, items)
    timed = min(frames, _CPU_TIMED_FRAMES) if hardware.device.type == "cpu" else frames
    with torch.random.fork_rng([]):
        forward, backward = time_network(layout, settings, hardware, timed, rows)
        vae_load, vae_second = time_vae(layout, hardware, hardware.encoding)
    longer = forward_flops(model, frames, rows) / forward_flops(model, timed, rows)
    forward *= longer
    backward *= longer

    encode = vae_second * sum(item.seconds or 0 for item in songs if item.kind == "audio")
    if songs:
        encode += vae_load
    if texts:
        conditioner = empty_model(AceStepConditionEncoder, layout.conditioner)
        sizes = text_encoder_size(layout), parameter_count(conditioner.lyric_encoder)
        # Reading and widening a weight costs as much as using it on 50 tokens.
        work = sum(size * (count + 50) for text in texts for size, count in zip(sizes, token_counts(text), strict=True))
        work += TIMBRE_FRAMES * parameter_count(conditioner.timbre_encoder)
        encode += 1 + 2 * work * forward / forward_flops(model, frames + 100, rows)
    encode += 2 * more_work * forward / forward_flops(model, frames + 100, rows)
    short_pass = (forward + backward) * min(1, layout.frames(timing.CHECK_SECONDS) / frames)
    return Speeds(
        forward=forward * settings.batch_size,
        backward=backward * settings.batch_size,
        encode=encode,
        load=2 * parameter_count(model) / LOAD_RATE + timing.quantising_seconds(hardware, model.layers, short_pass),
    )
