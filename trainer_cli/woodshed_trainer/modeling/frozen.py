"""A frozen base model that takes no more memory than its file: mapped as stored, and widened as it is used.

with empty():
    model = SomeModel(**config)
fill(model, folder, hardware, rename=to_diffusers, skip=("encoder.",))
for block in model.blocks[:n]:
    recompute(block)
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.weight_files import REMEDY

from ..runtime.hardware import CPU, Hardware
from .mapped import read_rows, read_weights, release_pages
from .products import FrozenLinear

_INT8_BYTES = 1.125  # for each weight, with the holes that the products leave in the heap, as measured at true size


def empty() -> AbstractContextManager[None]:
    """Build a model within this: its parameters take no memory, and its computed buffers are real."""
    return init_empty_weights(include_buffers=False)


def fill(
    model: nn.Module,
    source: Path | Mapping[str, Tensor],
    hardware: Hardware = CPU,
    *,
    rename: Callable[[str], str | None] = lambda key: key,
    transform: Callable[[str, Tensor], Tensor] = lambda name, tensor: tensor,
    skip: tuple[str, ...] = (),
    storage: torch.dtype | None = None,
    blocks: nn.Module | None = None,
) -> dict[str, Tensor]:
    """Give `model` its weights, strictly, then `freeze` it. Returns them as stored, under the model's names.

    `rename` turns a stored key into the model's; keys that it maps to None, or that start with one of `skip`,
    belong to something else. `transform` gets the model's name and the stored tensor.
    """
    stored = read_weights(source) if isinstance(source, Path) else source
    where = f"The model at {source}" if isinstance(source, Path) else "The model"
    wanted = model.state_dict()
    found = {}
    for key, tensor in stored.items():
        if key.startswith(skip) or (name := rename(key)) is None:
            continue
        if name not in wanted or name in found:
            raise SettingsError(f"{where} has an unexpected weight, {key}; {REMEDY}", "model")
        if wanted[name].is_floating_point() and not tensor.is_floating_point():
            raise SettingsError(f"{where} has {key} quantised; use the unquantised model.", "model")
        found[name] = transform(name, tensor)
        if found[name] is not tensor:
            release_pages(tensor)
        if found[name].shape != wanted[name].shape:
            shapes = f"{list(found[name].shape)} where its config needs {list(wanted[name].shape)}"
            raise SettingsError(f"{where} has {key} shaped {shapes}; {REMEDY}", "model")
    missing = [name for name in wanted if name not in found]
    if missing:
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise SettingsError(f"{where} lacks the weight {missing[0]}{others}; {REMEDY}", "model")
    model.requires_grad_(False).load_state_dict(found, assign=True)
    freeze(model, hardware, storage, blocks)
    return found


def freeze(
    model: nn.Module, hardware: Hardware = CPU, storage: torch.dtype | None = None, blocks: nn.Module | None = None
) -> None:
    """Put a model that has its weights on the device, in eval mode and with no gradients.

    Linear and Embedding weights keep their precision (`held_as`). All else, buffers included, is float32.
    Don't call `.to(dtype)` or `.float()` on the model afterwards.

    `blocks` are what the caller puts in int8 if the hardware says so. On a GPU their Linear weights are then left as
    they are mapped, and only the rounded ones take its memory.
    """
    left_mapped = set(blocks.modules()) if blocks is not None and hardware.int8_storage else set()
    for module in model.requires_grad_(False).eval().modules():
        if type(module) in _WIDENING:
            module.__class__ = _WIDENING[type(module)]
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
            if name == "weight" and isinstance(module, FrozenLinear):
                if module in left_mapped:
                    module.gpu = hardware.device
                    continue
                dtype = held_as(tensor.dtype, hardware, storage)
            elif name == "weight" and isinstance(module, FrozenEmbedding):
                dtype = held_as(tensor.dtype, CPU)
            placed = tensor.detach().to(hardware.device, dtype).contiguous()
            if placed.data_ptr() != tensor.data_ptr():
                release_pages(tensor)
            setattr(module, name, nn.Parameter(placed, False) if isinstance(tensor, nn.Parameter) else placed)


def held_as(stored: torch.dtype, hardware: Hardware, storage: torch.dtype | None = None) -> torch.dtype:
    """The precision in which a Linear weight is kept: `storage` can lower it, and never widens it."""
    # Autocast would round it at every use. In int8 it is seldom used, and a copy would stay in memory.
    if hardware.dtype != torch.float32 and not hardware.int8_products:
        return hardware.dtype
    if stored.itemsize == 1:
        return torch.bfloat16
    if stored.itemsize == 2:
        return stored
    return storage or torch.float32


def resident_bytes(model: nn.Module, blocks: nn.Module, held: int, on: Hardware, exact: Iterable[nn.Module]) -> int:
    """Of weights that are `held` at so many bytes each. In int8, a CPU reads `exact` layers as stored too."""
    whole = held * sum(parameter.numel() for parameter in model.parameters())
    if not on.int8:
        return whole
    layers = [layer for layer in blocks.modules() if isinstance(layer, nn.Linear)]
    if on.int8_storage:  # a byte for each weight, and a scale for each row and column
        return whole - sum((held - 1) * layer.weight.numel() - 4 * sum(layer.weight.shape) for layer in layers)
    both = set(exact)
    dropped = sum(held * layer.weight.numel() for layer in layers if layer not in both)
    return whole - dropped + int(_INT8_BYTES * sum(layer.weight.numel() for layer in layers))


class FrozenEmbedding(nn.Embedding):
    resident = True  # as a `FrozenLinear`'s

    def forward(self, input: Tensor) -> Tensor:
        rows = functional.embedding(input, self.weight) if self.resident else read_rows(self.weight, input)
        return rows.float()


_WIDENING: dict[type[nn.Module], type[nn.Module]] = {nn.Linear: FrozenLinear, nn.Embedding: FrozenEmbedding}


def recomputed(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call `function`, keeping only its inputs, and run it again in the backward pass.

    The generators and autocast are put back as they were, so the gradients are the same to the bit.
    """
    if not torch.is_grad_enabled():
        return function(*args, **options)
    return checkpoint(function, *args, use_reentrant=False, **options)


def checkpoint_activations(block: nn.Module) -> None:
    """From now on `block(...)` is `recomputed`. Its hooks, and so FSDP's, stay outside and run once.

    A block that has a `checkpointed` flag of its own sees to that itself.
    """
    if not hasattr(block, "checkpointed"):
        block.forward = partial(recomputed, block.forward)
    block.checkpointed = True  # type: ignore[assignment]
