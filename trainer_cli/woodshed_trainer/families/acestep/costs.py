"""What a run takes: memory and arithmetic from the model's dimensions, and time from a slice of it."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from diffusers import AceStepConditionEncoder, AceStepTransformer1DModel, AutoencoderOobleck
from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.items import Item
from woodshed_schemas.settings import AceStepSettings

from ... import adapters
from ...modeling import frozen, timing
from ...modeling.products import quantise_blocks
from ...runtime.hardware import Hardware
from ..base import Needs, Speeds
from ..part_weights import dtype_by_size, read_part
from . import vae
from .adapter_file import decoder_layers
from .choices import Window, adapted_layers, block_of, example, preview_window, window
from .conditioning import TIMBRE_FRAMES
from .layout import Layout, Playback
from .load import outlined
from .loss import condition_dropout
from .model import tuned
from .text import LYRICS_TOKENS, PROMPT_TOKENS, Text

_CPU_PROBE_FRAMES = 1500  # timing a whole song would take minutes, and from here time follows the arithmetic
_VAE_PROBE_SECONDS = 4
_LOAD_RATE = 1e9  # bytes of weights a second, paged in or copied to a device


def _tokens(text: Text) -> tuple[int, int]:
    """About how many the prompt and the lyrics have; `plan` has no tokenizer yet."""
    prompt, lyrics = (math.ceil(len(part.encode(errors="replace")) / 3) for part in text)
    return min(prompt, PROMPT_TOKENS), min(lyrics, LYRICS_TOKENS)


def _rows(text: Text) -> int:
    return sum(_tokens(text)) + 1


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def width(layout: Layout) -> int:
    return layout.decoder.get("hidden_size", 2048)


def _text_encoder_size(layout: Layout) -> int:
    """Its parameters, without the embedding table, of which a text reads only a few rows."""
    config = layout.text_encoder
    heads = config["num_attention_heads"] + config["num_key_value_heads"]
    inner = 2 * heads * config.get("head_dim", 128) + 3 * config["intermediate_size"]
    return config["num_hidden_layers"] * config["hidden_size"] * inner


def _stored_dtype(layout: Layout) -> torch.dtype:
    try:
        return max(read_part(layout.sources.decoder).values(), key=torch.numel).dtype
    except SettingsError:  # not downloaded yet
        parameters = _count(outlined(AceStepTransformer1DModel, layout.decoder))
        if layout.folders.official:  # one file has both
            parameters += _count(outlined(AceStepConditionEncoder, layout.conditioner))
        return dtype_by_size(layout.listed_bytes, parameters)


def _reads_condition(name: str) -> bool:
    return name.endswith(("cross_attn.k_proj", "cross_attn.v_proj"))


def forward_flops(model: Any, frames: int, rows: int) -> float:
    config = model.config
    tokens = -(-frames // model.config.patch_size)
    block = decoder_layers(model.layers[0])
    products = sum(layer.weight.numel() * (rows if _reads_condition(name) else tokens) for name, layer in block.items())
    near = min(tokens, 3 * (config.sliding_window or tokens))
    keys = sum(rows + (near if kind == "sliding_attention" else tokens) for kind in model.layer_types)
    return 2.0 * products * len(model.layers) + 4.0 * tokens * keys * config.num_attention_heads * config.head_dim


def flops_by_frames(layout: Layout) -> Callable[[int], float]:
    """Of a forward pass, leaving out the condition."""
    return cache(partial(forward_flops, outlined(AceStepTransformer1DModel, layout.decoder), rows=0))


def _kept(model: Any, layers: dict[str, Any], recipe: adapters.Recipe, tokens: int, rows: int, on: Hardware) -> int:
    """Bytes that a block keeps for the backward pass, on average over those that have one."""
    config = model.config
    size = on.dtype.itemsize
    query, key = (heads * config.head_dim for heads in (config.num_attention_heads, config.num_key_value_heads))
    # Before the norm, then as attention reads them: where shared heads are repeated, half the blocks read three chunks.
    own_keys, cross_keys = (3 * key, 3 * key) if on.device.type == "cpu" else (key + 4 * query, key + 2 * query)
    frozen_part = tokens * (3 * 4 * config.hidden_size + size * (6 * query + own_keys + 2 * config.intermediate_size))
    inputs = {}
    adapter_part = 0
    for name, layer in layers.items():
        length = rows if _reads_condition(name) else tokens
        owner, _, kind = name.rpartition(".")
        adapter_part += adapters.activation_bytes(recipe, layer.weight.shape, length, size)
        if kind != "o_proj" and not _reads_condition(name):  # those inputs are kept in any case
            inputs[owner, kind == "down_proj"] = tokens * layer.in_features * size
    blocks = len(model.layers) - min(map(block_of, layers))
    return frozen_part + rows * cross_keys * size + (adapter_part + sum(inputs.values())) // blocks


def needs(layout: Layout, settings: AceStepSettings, on: Hardware, items: Sequence[Item], download: int) -> Needs:
    model = outlined(AceStepTransformer1DModel, layout.decoder)
    recipe = adapters.Recipe.of(settings)
    layers = adapted_layers(model, settings)
    config = model.config
    windows = [window(item, layout, settings) for item in items]
    frames = max(each.frames for each in windows)
    rows = max(_rows(each.text) for each in windows)
    tokens = -(-frames // config.patch_size)
    held = frozen.held_as(_stored_dtype(layout), on).itemsize
    shapes = [layer.weight.shape for layer in layers.values()]
    trainable = adapters.parameter_count(recipe, shapes)
    weights = frozen.resident_bytes(model, model.layers, held, on, layers.values() if recipe.magnitudes else ())
    bases = recipe.needs_bases * sum(4 * recipe.rank * sum(shape) for shape in shapes)

    widened = 4 * config.hidden_size * max(config.intermediate_size, 6 * config.hidden_size)
    working = tokens * (4 * config.intermediate_size * on.dtype.itemsize + 6 * 4 * config.hidden_size)
    conditioner = outlined(AceStepConditionEncoder, layout.conditioner)
    autoencoder = vae.peak_bytes(outlined(AutoencoderOobleck, layout.vae).encoder)
    text_models = _text_encoder_size(layout), _count(conditioner.lyric_encoder), _count(conditioner.timbre_encoder)
    texts = held * max(text_models) + 2 * widened + 4 * 8 * max(rows, TIMBRE_FRAMES) * conditioner.config.hidden_size
    song_frames = [layout.frames(item.seconds or 0) for item in items]
    text_width = layout.text_encoder["hidden_size"] + conditioner.config.hidden_size
    last_input = any(name.endswith("down_proj") for name in layers) * config.intermediate_size * on.dtype.itemsize
    return Needs(
        trainable=trainable,
        weights=weights + bases,
        blocks=len(model.layers) - min(map(block_of, layers)),
        kept_block=_kept(model, layers, recipe, tokens, rows, on),
        recomputed_block=tokens * (4 * config.hidden_size + last_input),
        scratch=widened + working,
        encode=max(texts, autoencoder + 3 * 8 * layout.channels * max(song_frames)),
        preview=autoencoder,
        flops=2 * forward_flops(model, frames, rows) + sum(adapters.flops(recipe, shape, tokens) for shape in shapes),
        saved=4 * trainable,
        cache=8 * layout.channels * sum(song_frames) + sum(4 * text_width * _rows(each.text) for each in windows),
        download=download,
    )


def _typical(layout: Layout, settings: AceStepSettings, items: Sequence[Item]) -> tuple[int, int]:
    """The frames and the condition rows of an average clip."""
    windows = [window(item, layout, settings) for item in items]
    rows = (1 - condition_dropout(settings, layout)) * sum(_rows(each.text) for each in windows) / len(windows)
    return round(sum(each.frames for each in windows) / len(windows)), max(1, round(rows))


def _preview_flops(model: Any, clip: Window, playback: Playback) -> float:
    # However short the clip, each pass reads and widens every weight: about the work of 100 more frames.
    passes = playback.steps * (2 if playback.guidance > 1 else 1)
    return passes * forward_flops(model, clip.frames + 100, _rows(clip.text) // 2)


def preview_passes(
    model: Any, layout: Layout, settings: AceStepSettings, items: Sequence[Item], playback: Playback
) -> float:
    """A preview's time, in training passes."""
    clip = preview_window(example(items), layout, settings)
    decoding = vae.flops_per_frame(outlined(AutoencoderOobleck, layout.vae).decoder) * clip.frames
    frames, rows = _typical(layout, settings, items)
    one_pass = 2.2 * settings.batch_size * forward_flops(model, frames + 100, rows)
    # In a tiny model every call costs the same, whatever its arithmetic.
    return max((_preview_flops(model, clip, playback) + decoding) / one_pass, playback.steps / 3 / settings.batch_size)


def _time_decoder(
    layout: Layout, settings: AceStepSettings, on: Hardware, frames: int, rows: int, preview: Window
) -> list[float]:
    """A clip's forward and backward pass and a preview's pass: two blocks, one of each kind, scaled to all."""
    from .synthetic import random_weights

    whole = outlined(AceStepTransformer1DModel, layout.decoder)
    names = list(adapted_layers(whole, settings))
    depth = len(whole.layers)
    model = outlined(AceStepTransformer1DModel, layout.decoder | {"num_hidden_layers": min(depth, 2)})
    stored = _stored_dtype(layout)
    frozen.fill(model, {name: weight.to(stored) for name, weight in random_weights(model).items()}, on)
    kinds = {name.split(".", 2)[2] for name in names}
    layers = {name: layer for name, layer in decoder_layers(model).items() if name.split(".", 2)[-1] in kinds}
    recipe = adapters.Recipe.of(settings)
    adapters.attach(layers, recipe, adapters.random_bases(layers, recipe.rank))
    if on.int8:
        quantise_blocks(model.layers)
    tuned(model).train()

    def one_pass(frames: int, rows: int) -> torch.Tensor:
        sizes = (frames, layout.channels), (rows, model.condition_embedder.in_features), (frames, 2 * layout.channels)
        noisy, condition, context = (torch.randn(size, device=on.device) for size in sizes)
        return model(noisy.requires_grad_(), torch.tensor(0.5, device=on.device), condition, context)

    def times() -> torch.Tensor:
        forward, backward = timing.pass_seconds(on, lambda: one_pass(frames, rows))
        with torch.no_grad():
            preview_pass, _ = timing.pass_seconds(on, lambda: one_pass(preview.frames, _rows(preview.text) // 2))
        return torch.tensor([forward, backward, preview_pass])

    sliced = times()
    count = len(model.layers)
    model.layers = nn.ModuleList()
    ends = times()
    blocks = torch.tensor([depth, depth - min(map(block_of, names)), depth])
    return (ends + (sliced - ends).clamp(min=0) / count * blocks).tolist()


def _time_vae(layout: Layout, on: Hardware, dtype: torch.dtype) -> tuple[float, float]:
    """Loading it, and encoding a second of audio."""
    from .synthetic import random_weights

    stock = outlined(AutoencoderOobleck, layout.vae).encoder
    stock.load_state_dict(random_weights(stock), assign=True)
    loaded: list[vae.Stage] = []
    loading = timing.seconds(on, lambda: loaded.append(vae.encoder(stock, on.device, dtype)))
    audio = torch.randn(_VAE_PROBE_SECONDS * layout.sample_rate, 2).split(layout.sample_rate)
    return loading, timing.seconds(on, lambda: list(loaded[0](audio))) / _VAE_PROBE_SECONDS


def probe(
    layout: Layout,
    settings: AceStepSettings,
    on: Hardware,
    items: Sequence[Item],
    playback: Playback,
    uncached: tuple[Sequence[Text], Sequence[Item]],
) -> Speeds:
    model = outlined(AceStepTransformer1DModel, layout.decoder)
    texts, songs = uncached
    frames, rows = _typical(layout, settings, items)
    preview = preview_window(example(items), layout, settings)
    timed = min(frames, _CPU_PROBE_FRAMES) if on.device.type == "cpu" else frames
    with torch.random.fork_rng([]):
        forward, backward, preview_pass = _time_decoder(layout, settings, on, timed, rows, preview)
        vae_load, vae_second = _time_vae(layout, on, on.encoding)
    longer = forward_flops(model, frames, rows) / forward_flops(model, timed, rows)
    forward *= longer
    backward *= longer

    encode = bool(songs) * vae_load + vae_second * sum(item.seconds or 0 for item in songs if item.kind == "audio")
    if texts:
        conditioner = outlined(AceStepConditionEncoder, layout.conditioner)
        sizes = _text_encoder_size(layout), _count(conditioner.lyric_encoder)
        # Reading and widening a weight costs as much as using it on 50 tokens.
        work = sum(size * (count + 50) for text in texts for size, count in zip(sizes, _tokens(text), strict=True))
        work += TIMBRE_FRAMES * _count(conditioner.timbre_encoder)
        encode += 1 + 2 * work * forward / forward_flops(model, frames + 100, rows)
    passes = playback.steps * (2 if playback.guidance > 1 else 1)
    both = outlined(AutoencoderOobleck, layout.vae)
    in_fp32 = 1 if on.encoding == torch.float32 else 2  # the decoder always is
    decoding_second = in_fp32 * vae_second * vae.flops_per_frame(both.decoder) / vae.flops_per_frame(both.encoder)
    short_pass = (forward + backward) * min(1, layout.frames(timing.CHECK_SECONDS) / frames)
    return Speeds(
        forward=forward * settings.batch_size,
        backward=backward * settings.batch_size,
        encode=encode,
        load=2 * _count(model) / _LOAD_RATE + timing.quantising_seconds(on, model.layers, short_pass),
        preview=passes * preview_pass + vae_load + decoding_second * preview.frames / layout.frame_rate,
    )
