"""What timing some songs will take on this machine, before the speech model is downloaded."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from woodshed_schemas.protocol.items import Item

from ..modeling import frozen, timing
from ..modeling.products import quantise_blocks
from ..runtime.hardware import Hardware

_WHOLE_WORK = 1.9  # in passes of the encoder, as measured with whisper-small on songs with lyrics
_LIBRARIES = 700 * 2**20  # bytes, with the sound and the activations


class Cost(NamedTuple):
    seconds: float = 0
    memory: int = 0
    download: int = 0


def measure(config: dict[str, Any], download: int, items: Sequence[Item], hardware: Hardware) -> Cost:
    """One layer of the encoder is timed, on random weights."""
    from .hearing import SIDE_BY_SIDE  # these import transformers, which most plans need not wait for
    from .whisper import CHUNK_SECONDS, empty_model, fastest

    hardware = fastest(hardware, config)
    model = empty_model(config)
    sizes = model.config
    weights = 4 * sum(parameter.numel() for parameter in model.parameters())
    keys_and_values = 2 * 4 * sizes.decoder_layers * sizes.max_source_positions * sizes.d_model
    layer = model.encoder.layers[0]
    generator = torch.Generator().manual_seed(0)
    random = {name: torch.randn(like.shape, generator=generator) / 50 for name, like in layer.state_dict().items()}
    frozen.fill(layer, random, hardware)
    if hardware.int8_products:
        quantise_blocks([layer])
    states = hardware.put(torch.randn(1, sizes.max_source_positions, sizes.d_model, generator=generator))
    with torch.no_grad(), hardware.autocast():
        layer_seconds = timing.usual_seconds(hardware, lambda: layer(states, None))
    chunks = sum(math.ceil((item.seconds or 0) / CHUNK_SECONDS) for item in items)
    seconds = _WHOLE_WORK * chunks * sizes.encoder_layers * layer_seconds
    return Cost(seconds, _LIBRARIES + weights + SIDE_BY_SIDE * keys_and_values, download)
