"""Mapping each frozen weight in only while it is used.

That takes milliseconds beside a song's product with it, and leaves the memory to activations, so that few blocks are
recomputed. The system keeps the file's pages if it has room, and reads them again if not.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from woodshed_schemas.settings import PlannerSettings

from ...modeling.frozen import FrozenEmbedding, held_as
from ...modeling.mapped import release_pages
from ...modeling.products import FrozenLinear
from ...runtime.hardware import Hardware
from ..acestep.planner.model import Planner


def paged_parameters(model: Planner, stored: torch.dtype, settings: PlannerSettings, hardware: Hardware) -> int:
    """Only weights that are used as they lie in their file can be paged. In int8 the blocks have their own copies."""
    if sys.platform != "linux" or hardware.device.type != "cpu":
        return 0
    in_blocks = sum(parameter.numel() for parameter in model.layers.parameters())
    as_stored = held_as(stored, hardware) == stored and not hardware.int8 and settings.strategy != "fsdp"
    return model.embed_tokens.weight.numel() + (in_blocks if as_stored else 0)


def _layers(model: Planner) -> list[FrozenLinear | FrozenEmbedding]:
    return [layer for layer in model.modules() if isinstance(layer, FrozenLinear | FrozenEmbedding)]


def page(model: Planner) -> None:
    """It changes nothing for a weight that is not mapped."""
    for layer in _layers(model):
        layer.resident = False
        release_pages(layer.weight)


@contextmanager
def resident(model: Planner) -> Iterator[None]:
    """For drawing a plan, which reads every weight for each code."""
    for layer in _layers(model):
        layer.resident = True
    try:
        yield
    finally:
        page(model)
