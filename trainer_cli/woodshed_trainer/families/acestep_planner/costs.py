"""Memory and arithmetic, from the model's dimensions alone."""

from collections.abc import Sequence
from statistics import fmean

import torch
from diffusers import AutoencoderOobleck

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.planner import TOKENIZER
from woodshed_schemas.settings import PlannerSettings

from ... import adapters
from ...modeling import chunked_attention, frozen
from ...modeling.cross_entropy import HEAD_ROWS
from ...modeling.mapped import read_weights
from ...runtime.hardware import Hardware
from ..acestep import vae
from ..acestep.choices import block_of
from ..acestep.costs import parameter_count
from ..acestep.load import outline
from ..acestep.planner.decoding import has_compiled_steps
from ..acestep.planner.model import Planner
from ..acestep.planner.text import CODES
from ..acestep.planner.writing import code_count
from ..costs import Needs
from .choices import adapted_layers, adapter_recipe
from .encoding import Song
from .layout import Layout
from .paging import paged_parameters
from .previews import Request

_TOKENIZER_GROWTH = 8  # a tokenizer's memory, over the size of its file
# Drawing a code reads every weight, which takes about as long as training on so many tokens.
_TOKENS_A_CODE_ON_CPU = 25
_TOKENS_A_COMPILED_CODE = 5
_TOKENS_A_CODE_ON_GPU = 200


def stored_dtype(layout: Layout) -> torch.dtype:
    """Of the blocks' weights, which in a merged planner are wider than its embedding."""
    try:
        stored = read_weights(layout.folder)
    except SettingsError:  # not downloaded yet, and every published planner is in bf16
        return torch.bfloat16
    return next((weight.dtype for key, weight in stored.items() if key.endswith("up_proj.weight")), torch.bfloat16)


def block_flops(model: Planner, tokens: float) -> float:
    """Of a forward pass through one block. Causal attention scores half of the pairs."""
    queries, _ = _attention_widths(model)
    return 2.0 * tokens * parameter_count(model.layers[0]) + 2.0 * tokens**2 * queries


def forward_flops(model: Planner, song: Song) -> float:
    return len(model.layers) * block_flops(model, song.tokens) + 2.0 * song.target_tokens() * model.head.numel()


def _attention_widths(model: Planner) -> tuple[int, int]:
    """Of the queries and of the keys."""
    config = model.config
    return config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim


def kept_per_token(model: Planner, rank: int, hardware: Hardware) -> int:
    """Bytes that a block keeps for the backward pass, with an adapter on every projection."""
    config = model.config
    size = hardware.dtype.itemsize
    query, key = _attention_widths(model)
    attended = key + (2 * query if hardware.is_card else key)  # a card repeats the heads that are shared
    gated = 2 * config.intermediate_size * (2 if hardware.int8_products else size)
    return 2 * 4 * config.hidden_size + size * (2 * query + attended + 7 * rank) + gated


def _scratch(model: Planner, tokens: int, hardware: Hardware) -> int:
    """A weight as stored and widened, one block's working memory, and the loss's, whose holes a block may not fit."""
    config = model.config
    widened = 6 * config.hidden_size * max(config.intermediate_size, HEAD_ROWS)
    remade = 2 * config.hidden_size + sum(_attention_widths(model)) + config.intermediate_size
    block = tokens * (hardware.dtype.itemsize * (remade + 4 * config.intermediate_size) + 4 * 4 * config.hidden_size)
    if hardware.device.type == "mps":
        block += chunked_attention.working_bytes(tokens, config.num_attention_heads) + 4 * tokens**2
    return widened + block + 4 * tokens * (2 * HEAD_ROWS + 6 * config.hidden_size)


def _preview_bytes(model: Planner, tokens: int, codes: int, hardware: Hardware) -> int:
    """The key-value caches, of which the unconditional has only `codes`. A GPU widens the codes' rows of the head."""
    _, keys = _attention_widths(model)
    widened = 0 if hardware.device.type == "cpu" else CODES * model.config.hidden_size
    return hardware.dtype.itemsize * (2 * (tokens + codes) * keys * len(model.layers) + widened)


def needs(
    layout: Layout,
    settings: PlannerSettings,
    hardware: Hardware,
    songs: Sequence[Song],
    seconds: Sequence[float],
    download: int,
) -> Needs:
    """`seconds` are the songs' whole lengths, since a song is encoded whole even if it is then cut."""
    model = layout.empty
    layers = adapted_layers(model, settings)
    recipe = adapter_recipe(settings)
    shapes = [layer.weight.shape for layer in layers.values()]
    trainable = adapters.parameter_count(recipe, shapes)
    longest = max(songs, key=lambda song: song.tokens)
    tokens = longest.tokens
    stored = stored_dtype(layout)
    held = frozen.held_as(stored, hardware).itemsize
    paged = held * paged_parameters(model, stored, settings, hardware)
    tokenizer = _TOKENIZER_GROWTH * (layout.folder / TOKENIZER).stat().st_size
    codes = layout.codes
    frames = [codes.frames(length) for length in seconds]
    vae_peak = vae.peak_bytes(outline(AutoencoderOobleck, codes.vae).encoder)
    return Needs(
        trainable=trainable,
        weights=frozen.resident_bytes(model, model.layers, held, hardware, ()) - paged + tokenizer,
        blocks=len(model.layers) - min(map(block_of, layers)),
        kept_block=tokens * kept_per_token(model, recipe.rank, hardware),
        checkpointed_block=4 * tokens * model.config.hidden_size,
        scratch=_scratch(model, tokens, hardware),
        encode=tokenizer + vae_peak + 3 * 8 * codes.channels * max(frames),
        preview=paged + _preview_bytes(model, tokens, code_count(settings.preview_seconds), hardware),
        flops=2 * forward_flops(model, longest) + sum(adapters.flops(recipe, shape, tokens) for shape in shapes),
        saved=4 * trainable,
        cache=8 * (codes.channels + 1) * sum(frames),
        download=download,
    )


def preview_passes(
    songs: Sequence[Song], requests: Sequence[Request], width: int, hardware: Hardware, batch_size: int
) -> float:
    """A preview's time, in training passes. Reading its prompt and then checking it come to about half of one."""
    per_code = _TOKENS_A_CODE_ON_CPU if hardware.device.type == "cpu" else _TOKENS_A_CODE_ON_GPU
    if has_compiled_steps(width, hardware):
        per_code = _TOKENS_A_COMPILED_CODE
    tokens = fmean(song.tokens for song in songs)
    return sum(0.5 + per_code * request.codes / tokens for request in requests) / batch_size
