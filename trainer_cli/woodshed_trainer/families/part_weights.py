"""Reading one part of a model from a file that it may share with others."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from woodshed_schemas.models.model_file import Weights

from ..modeling import frozen
from ..modeling.mapped import read_weights
from ..runtime.hardware import Hardware


def read_part(weights: Weights) -> dict[str, Tensor]:
    """Mapped, under the keys that they would have in a file of their own."""
    stored = read_weights(weights.path).items()
    return {key.removeprefix(weights.prefix): tensor for key, tensor in stored if key.startswith(weights.prefix)}


def dtype_by_size(listed_bytes: int, parameters: int) -> torch.dtype:
    """How weights that are not here yet are stored. Their files may hold a little more than these parameters."""
    return torch.float32 if listed_bytes > 3 * parameters else torch.bfloat16


def fill_part(
    model: nn.Module, weights: Weights, hardware: Hardware, *, rename: Callable[[str], str | None], **options: Any
) -> dict[str, Tensor]:
    """`frozen.fill`, where `rename` sees only the part's own keys, without their prefix."""

    def own_name(key: str) -> str | None:
        return rename(key.removeprefix(weights.prefix)) if key.startswith(weights.prefix) else None

    return frozen.fill(model, weights.path, hardware, rename=own_name, **options)
