"""Mapping each frozen weight in only while it is used.

That takes milliseconds beside a song's product with it, and leaves the memory to activations, so that few blocks are
recomputed. The system keeps the file's pages if it has room, and reads them again if not.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from woodshed_schemas.settings import PlannerSettings

from ...modeling.frozen import held_as
from ...modeling.mapped import let_go
from ...modeling.products import frozen_layers
from ...runtime.hardware import Hardware
from ..acestep.planner.model import Planner


def is_paged(stored: torch.dtype, settings: PlannerSettings, hardware: Hardware) -> bool:
    """Only weights that are used as they lie in their file can be. int8 has its own copy, at half the size."""
    as_stored = hardware.device.type == "cpu" and held_as(stored, hardware) == stored and settings.strategy != "fsdp"
    return as_stored and not hardware.int8 and sys.platform == "linux"


def page(model: Planner) -> None:
    for layer in frozen_layers(model.layers).values():
        layer.resident = False
        let_go(layer.weight)


@contextmanager
def resident(model: Planner) -> Iterator[None]:
    """For drawing a plan, which reads every weight for each code."""
    for layer in frozen_layers(model.layers).values():
        layer.resident = True
    try:
        yield
    finally:
        page(model)
