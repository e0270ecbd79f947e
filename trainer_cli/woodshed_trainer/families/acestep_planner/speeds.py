"""How fast this machine is: one block, a slice of the head and the VAE's encoder at their true width."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import PlannerSettings

from ... import adapters
from ...modeling import frozen, timing
from ...modeling.cross_entropy import HEAD_ROWS, fused_token_losses
from ...modeling.products import quantise_blocks
from ...runtime.hardware import Hardware
from ..acestep.choices import block_of
from ..acestep.costs import parameter_count
from ..acestep.planner.adapter_file import planner_layers
from ..acestep.planner.model import Planner, empty_planner
from ..acestep.planner.text import CODES_PER_SECOND
from ..acestep.speeds import LOAD_RATE, time_vae
from ..costs import Speeds
from .choices import adapted_layers, adapter_recipe
from .costs import block_flops, stored_dtype
from .encoding import Song
from .layout import Layout

_CPU_TIMED_TOKENS = 1024  # from here on, time follows the arithmetic
_TIMED_ROWS = 2 * HEAD_ROWS


class Times(NamedTuple):
    """Seconds of a song's passes."""

    forward: float
    backward: float


def _one_block(layout: Layout, settings: PlannerSettings, hardware: Hardware) -> Planner:
    from ..acestep.synthetic import random_weights  # it imports transformers

    smaller = {"num_hidden_layers": 1, "layer_types": None, "vocab_size": _TIMED_ROWS}
    no_special_tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    model = empty_planner(layout.config | smaller | no_special_tokens)
    stored = stored_dtype(layout)
    frozen.fill(model, {name: weight.to(stored) for name, weight in random_weights(model).items()}, hardware)
    kinds = {name.split(".", 2)[2] for name in adapted_layers(layout.empty, settings)}
    layers = {name: layer for name, layer in planner_layers(model).items() if name.split(".", 2)[2] in kinds}
    adapters.attach(layers, adapter_recipe(settings))
    if hardware.int8:
        quantise_blocks(model.layers)
    return model.train()


def _time_block(model: Planner, tokens: int, hardware: Hardware) -> Times:
    timed = min(tokens, _CPU_TIMED_TOKENS) if hardware.device.type == "cpu" else tokens
    ids = torch.zeros(1, timed, dtype=torch.long, device=hardware.device)
    # As in every block but the first, the gradient must reach the input.
    with model.embed_tokens.register_forward_hook(lambda _, given, rows: rows.requires_grad_()):
        forward, backward = timing.pass_seconds(hardware, lambda: model(ids))
    longer = block_flops(model, tokens) / block_flops(model, timed)
    return Times(longer * forward, longer * backward)


def _time_head(model: Planner, rows: int, tokens: int, hardware: Hardware) -> Times:
    """The loss works out its gradient as it goes, so that part is found as a difference."""
    hidden = torch.randn(tokens, model.config.hidden_size, device=hardware.device)
    targets = torch.zeros(tokens, dtype=torch.long, device=hardware.device)
    with torch.no_grad():
        forward, _ = timing.pass_seconds(hardware, lambda: fused_token_losses(hidden, model.head, targets))
    hidden.requires_grad_()
    both, _ = timing.pass_seconds(hardware, lambda: fused_token_losses(hidden, model.head, targets))
    wider = rows / _TIMED_ROWS
    return Times(wider * forward, wider * max(0, both - forward))


def measure_speeds(
    layout: Layout,
    settings: PlannerSettings,
    hardware: Hardware,
    songs: Sequence[Song],
    uncached: Sequence[Item],
) -> Speeds:
    whole = layout.empty
    tokens = round(fmean(song.tokens for song in songs))
    targets = round(fmean(song.target_tokens() for song in songs))
    with torch.random.fork_rng([]):
        model = _one_block(layout, settings, hardware)
        block = _time_block(model, tokens, hardware)
        head = _time_head(model, len(whole.head), targets, hardware)
        vae_load, vae_second = time_vae(layout.codes, hardware, torch.float32) if uncached else (0, 0)
    depth = len(whole.layers)
    differentiated = depth - min(map(block_of, adapted_layers(whole, settings)))
    forward = depth * block.forward + head.forward
    backward = differentiated * block.backward + head.backward
    checked_tokens = len(songs[0].wordings["unconditional"].prompt) + CODES_PER_SECOND * timing.CHECK_SECONDS
    short_pass = (forward + backward) * min(1, checked_tokens / tokens)
    return Speeds(
        forward=forward * settings.batch_size,
        backward=backward * settings.batch_size,
        encode=vae_load + vae_second * sum(item.seconds or 0 for item in uncached if item.kind == "audio"),
        load=2 * parameter_count(whole) / LOAD_RATE + timing.quantising_seconds(hardware, whole.layers, short_pass),
    )
