"""Memory and arithmetic, from the model's dimensions alone."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import fmean
from typing import Any

import torch
from diffusers import AceStepConditionEncoder, AceStepTransformer1DModel, AutoencoderOobleck
from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings

from ... import adapters
from ...adapters import gains
from ...modeling import chunked_attention, frozen
from ...modeling.rates import NARROWEST_MODEL
from ...runtime.hardware import Hardware
from ..costs import Needs
from ..part_weights import dtype_by_size, read_part
from ..song_settings import adapter_recipe
from . import vae
from .adapter_file import network_layers
from .choices import Window, adapted_layers, block_of
from .conditioning import TIMBRE_FRAMES
from .layout import Layout, Playback
from .load import outline
from .loss import condition_dropout
from .text import LYRICS_TOKENS, PROMPT_TOKENS, Text
from .windows import windows


def token_counts(text: Text) -> tuple[int, int]:
    """About how many the prompt and the lyrics have; `plan` has no tokenizer yet."""
    prompt, lyrics = (math.ceil(len(part.encode(errors="replace")) / 3) for part in text)
    return min(prompt, PROMPT_TOKENS), min(lyrics, LYRICS_TOKENS)


def condition_rows(text: Text) -> int:
    return sum(token_counts(text)) + 1


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def width(layout: Layout) -> int:
    return layout.transformer.get("hidden_size", 2048)


def text_encoder_size(layout: Layout) -> int:
    """Its parameters, without the embedding table, of which a text reads only a few rows."""
    config = layout.text_encoder
    heads = config["num_attention_heads"] + config["num_key_value_heads"]
    inner = 2 * heads * config.get("head_dim", 128) + 3 * config["intermediate_size"]
    return config["num_hidden_layers"] * config["hidden_size"] * inner


def stored_dtype(layout: Layout) -> torch.dtype:
    try:
        return max(read_part(layout.sources.transformer).values(), key=torch.numel).dtype
    except SettingsError:  # not downloaded yet
        parameters = parameter_count(outline(AceStepTransformer1DModel, layout.transformer))
        if layout.folders.official:  # one file has both
            parameters += parameter_count(outline(AceStepConditionEncoder, layout.conditioner))
        return dtype_by_size(layout.listed_bytes, parameters)


def _reads_condition(name: str) -> bool:
    return name.endswith(("cross_attn.k_proj", "cross_attn.v_proj"))


def forward_flops(model: Any, frames: int, rows: int) -> float:
    config = model.config
    tokens = -(-frames // model.config.patch_size)
    block = network_layers(model.layers[0])
    products = sum(layer.weight.numel() * (rows if _reads_condition(name) else tokens) for name, layer in block.items())
    near = min(tokens, 3 * (config.sliding_window or tokens))
    keys = sum(rows + (near if kind == "sliding_attention" else tokens) for kind in model.layer_types)
    return 2.0 * products * len(model.layers) + 4.0 * tokens * keys * config.num_attention_heads * config.head_dim


def flops_by_frames(layout: Layout) -> Callable[[int], float]:
    """Of a forward pass, leaving out the condition."""
    return cache(partial(forward_flops, outline(AceStepTransformer1DModel, layout.transformer), rows=0))


def _kept(
    model: Any, layers: dict[str, Any], recipe: adapters.Recipe, tokens: int, rows: int, hardware: Hardware
) -> int:
    """Bytes that a block keeps for the backward pass, on average over those that have one."""
    config = model.config
    size = hardware.dtype.itemsize
    query, key = (heads * config.head_dim for heads in (config.num_attention_heads, config.num_key_value_heads))
    # Before the norm, then as attention reads them: where shared heads are repeated, half the blocks read three chunks.
    own_keys, cross_keys = (key + 4 * query, key + 2 * query) if hardware.is_card else (3 * key, 3 * key)
    gated = 2 * config.intermediate_size * (2 if hardware.int8_products else size)  # see `swiglu`
    frozen_part = tokens * (3 * 4 * config.hidden_size + size * (6 * query + own_keys) + gated)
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


def _text_encoding_bytes(layout: Layout, conditioner: Any, itemsize: int, rows: int) -> int:
    """The largest of the three encoders, which are in memory one at a time, with its activations."""
    lyrics = parameter_count(conditioner.lyric_encoder)
    timbre = parameter_count(conditioner.timbre_encoder)
    activations = 4 * 8 * max(rows, TIMBRE_FRAMES) * conditioner.config.hidden_size
    return itemsize * max(text_encoder_size(layout), lyrics, timbre) + activations


def needs(layout: Layout, settings: AceStepSettings, hardware: Hardware, items: Sequence[Item], download: int) -> Needs:
    model = outline(AceStepTransformer1DModel, layout.transformer)
    recipe = adapter_recipe(settings)
    layers = adapted_layers(model, settings)
    config = model.config
    clips = [placed.window for item in items for placed in windows(item, layout, settings)]
    frames = max(each.frames for each in clips)
    rows = max(condition_rows(each.text) for each in clips)
    tokens = -(-frames // config.patch_size)
    held = frozen.held_as(stored_dtype(layout), hardware).itemsize
    shapes = [layer.weight.shape for layer in layers.values()]
    trainable = adapters.parameter_count(recipe, shapes)
    weights = frozen.resident_bytes(model, model.layers, held, hardware, layers.values() if recipe.magnitudes else ())
    bases = sum(4 * recipe.rank * sum(shape) for shape in shapes) if recipe.needs_bases else 0

    widened = 4 * config.hidden_size * max(config.intermediate_size, 6 * config.hidden_size)
    working = tokens * (4 * config.intermediate_size * hardware.dtype.itemsize + 6 * 4 * config.hidden_size)
    if hardware.device.type == "mps":
        working += chunked_attention.working_bytes(tokens, config.num_attention_heads, config.sliding_window or 0)
    conditioner = outline(AceStepConditionEncoder, layout.conditioner)
    vae_peak = vae.peak_bytes(outline(AutoencoderOobleck, layout.vae).encoder)
    texts = _text_encoding_bytes(layout, conditioner, held, rows) + 2 * widened
    song_frames = [layout.frames(item.seconds or 0) for item in items]
    text_width = layout.text_encoder["hidden_size"] + conditioner.config.hidden_size
    text_cache = sum(4 * text_width * condition_rows(each.text) for each in clips)
    adapts_last = any(name.endswith("down_proj") for name in layers)
    last_input = config.intermediate_size * hardware.dtype.itemsize if adapts_last else 0
    return Needs(
        trainable=trainable,
        weights=weights + bases,
        blocks=len(model.layers) - min(map(block_of, layers)),
        kept_block=_kept(model, layers, recipe, tokens, rows, hardware),
        checkpointed_block=tokens * (4 * config.hidden_size + last_input),
        scratch=widened + working + gains.held_bytes(recipe, shapes, hardware),
        encode=max(texts, vae_peak + 3 * 8 * layout.channels * max(song_frames)),
        preview=vae_peak,
        flops=2 * forward_flops(model, frames, rows) + sum(adapters.flops(recipe, shape, tokens) for shape in shapes),
        saved=4 * trainable,
        cache=8 * layout.channels * sum(song_frames) + text_cache,
        download=download,
    )


def typical_clip(layout: Layout, settings: AceStepSettings, items: Sequence[Item]) -> tuple[int, int]:
    """The frames and the condition rows of an average clip."""
    songs = [[placed.window for placed in windows(item, layout, settings)] for item in items]
    frames = fmean(fmean(each.frames for each in song) for song in songs)
    rows = fmean(fmean(condition_rows(each.text) for each in song) for song in songs)
    return round(frames), max(1, round((1 - condition_dropout(settings.cfg_dropout_prob, layout)) * rows))


def _preview_flops(model: Any, clip: Window, playback: Playback) -> float:
    # However short the clip, each pass reads and widens every weight: about the work of 100 more frames.
    passes = playback.steps * (2 if playback.guidance > 1 else 1)
    return passes * forward_flops(model, clip.frames + 100, condition_rows(clip.text) // 2)


def preview_passes(
    layout: Layout, settings: AceStepSettings, items: Sequence[Item], clip: Window, playback: Playback
) -> float:
    """A preview's time, in training passes."""
    model = outline(AceStepTransformer1DModel, layout.transformer)
    decoding = vae.flops_per_frame(outline(AutoencoderOobleck, layout.vae).decoder) * clip.frames
    frames, rows = typical_clip(layout, settings, items)
    one_pass = 2.2 * settings.batch_size * forward_flops(model, frames + 100, rows)
    # In a tiny model every call costs the same, whatever its arithmetic.
    least = playback.steps / 3 / settings.batch_size if width(layout) < NARROWEST_MODEL else 0
    return max((_preview_flops(model, clip, playback) + decoding) / one_pass, least)
