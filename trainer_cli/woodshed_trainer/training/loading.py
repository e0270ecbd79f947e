"""The model and its optimizer, as the run left them."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from woodshed_schemas.settings.changes import Change

from ..data.order import derive
from ..modeling import frozen
from ..modeling.products import frozen_layers, is_int8
from ..optim import optimizers
from ..runtime import hardware, heap
from ..runtime.watch import Watch
from ..setup import budget
from ..state import continuing
from ..state.checkpoints import Found
from . import quantising
from .context import Context
from .stepping import Stepper

_LARGE_BLOCK = 2**24  # bytes of activations; below that, holes in the heap come to little


def _quantise(context: Context, parameters: Sequence[torch.Tensor]) -> None:
    """Every rank checks the same clip, and so keeps the same layers."""
    arithmetic = context.arithmetic
    quantising.quantise(context.family, arithmetic.int8_layers)
    if arithmetic.int8_layers is None:
        required = context.settings.precision == "int8"
        arithmetic.int8_layers = quantising.check(context.family, parameters, context.trained, required=required)
    _make_room_for_wide_layers(context)


def _make_room_for_wide_layers(context: Context) -> None:
    """The memory was planned before the check, and a block with a layer that is not in int8 may keep more."""
    family = context.family
    blocks = family.blocks()[-context.fit.needs.blocks :]
    widened = sum(not all(map(is_int8, frozen_layers([block]).values())) for block in blocks)
    if not widened:
        return
    in_floats = type(family)(family.settings, replace(family.hardware, int8=False), Watch())
    kept_block = in_floats.needs([*context.trained, *context.held_out]).kept_block
    context.fit = budget.with_wider_blocks(context.fit, widened, kept_block)
    for block in blocks[: context.fit.recompute]:
        frozen.recompute(block)


def load(context: Context, found: Found) -> Stepper:
    family = context.family
    ranks = context.ranks
    settings = context.settings
    context.watch.phase("load", 0, 1, settings.model)
    family.hardware.cap_memory(context.fit.budget)
    torch.manual_seed(derive(settings.seed, "weights"))
    # Under FSDP every rank must gather the same blocks in the same order.
    recompute = max(ranks.gather(context.fit.recompute))
    model = ranks.independently(context.watch, lambda: family.load(recompute))
    if settings.strategy == "fsdp" and ranks.size > 1:
        ranks.shard(family.blocks(), family.hardware.device)
    stepper = Stepper(family, model, ranks)
    if found:
        folder, saved = found
        changes = continuing.changes_since(saved, settings)
        family.restore(stepper.model, folder)
        if Change.OPTIMIZER in changes:
            context.watch.note(f"The optimizer is now {settings.optimizer}, so its state starts afresh.")
        else:
            keep_settings = not saved.settings or Change.OPTIMIZER_OPTIONS in changes
            optimizers.restore(stepper.optimizer, folder / family.optimizer_file, keep_settings=keep_settings)
        if context.record.progress.rounds:
            stepper.restore_partial(folder)
        context.watch.note(f"Continuing from step {saved.progress.step}.")
    if context.arithmetic.int8:
        ranks.independently(context.watch, lambda: _quantise(context, stepper.parameters))
    hardware.release_memory()
    if family.hardware.device.type == "cpu" and context.fit.needs.kept_block >= _LARGE_BLOCK:
        heap.lay_in_slivers()
    context.watch.phase("load", 1, 1, settings.model)
    return stepper
