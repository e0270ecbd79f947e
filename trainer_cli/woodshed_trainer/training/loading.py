"""The model and its optimizer, as the run left them."""

from collections.abc import Sequence

import torch

from woodshed_schemas.settings.changes import Change

from ..data.order import derive
from ..runtime import hardware
from ..state import continuing
from ..state.checkpoints import Found
from . import (
    optimizers,
    quantising,
)
from .context import Context
from .stepping import Stepper


def _quantise(context: Context, parameters: Sequence[torch.Tensor]) -> None:
    """Every rank checks the same clip, and so keeps the same layers."""
    arithmetic = context.arithmetic
    quantising.quantise(context.family, arithmetic.int8_layers)
    if arithmetic.int8_layers is None:
        required = context.settings.precision == "int8"
        arithmetic.int8_layers = quantising.check(context.family, parameters, context.trained, required=required)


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
    context.watch.phase("load", 1, 1, settings.model)
    return stepper
