"""The model and its optimizer, as the run left them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from woodshed_schemas.settings.changes import Change

from ..data.order import derive
from ..families.trainee import Trainee
from ..modeling import frozen
from ..modeling.products import frozen_layers, is_int8
from ..optim import optimizers
from ..runtime import hardware, heap
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch
from ..setup import budget
from ..setup.budget import Fit
from ..setup.opening import Opened
from ..setup.resolving import Setup
from . import quantising
from .stepping import Stepper

_LARGE_BLOCK = 2**24  # bytes of activations; below that, holes in the heap come to little


def load(opened: Opened, fit: Fit, watch: Watch, ranks: Ranks) -> tuple[Stepper, Fit]:
    """The fit that it returns is tighter if some layers can't be in int8."""
    setup = opened.setup
    settings = setup.settings
    device = setup.start.hardware.device
    watch.phase("load", 0, 1, settings.model)
    setup.start.hardware.cap_memory(fit.budget)
    torch.manual_seed(derive(settings.seed, "weights"))
    # Under FSDP every rank must gather the same blocks in the same order.
    checkpointed = max(ranks.gather(fit.checkpointed))
    family = setup.start.family
    trainee = ranks.independently(watch, lambda: family.load(setup.assignment, opened.encoded, checkpointed, watch))
    if settings.strategy == "fsdp" and ranks.size > 1:
        ranks.shard(trainee.blocks(), device)
    stepper = Stepper(trainee, ranks)
    _restore(stepper, setup, watch)
    if setup.start.dtypes.int8:
        ranks.independently(watch, lambda: _quantise(trainee, stepper.parameters, setup))
        fit = with_room_for_wide_layers(trainee, setup, fit)
    if setup.start.saved.found and setup.record.progress.passes:  # last, since DoRA's gains read the rounded weights
        stepper.restore_partial(setup.start.saved.found[0])
    hardware.release_memory()
    if device.type == "cpu" and fit.needs.kept_block >= _LARGE_BLOCK:
        heap.pad_small_bins()
    watch.phase("load", 1, 1, settings.model)
    return stepper, fit


def _restore(stepper: Stepper, setup: Setup, watch: Watch) -> None:
    if setup.start.saved.found is None:
        return
    folder, saved = setup.start.saved.found
    changes = setup.start.selection.changes
    stepper.trainee.restore(folder)
    if Change.OPTIMIZER in changes:
        watch.note(f"The optimizer is now {setup.settings.optimizer}, so its state starts afresh.")
    else:
        keep_settings = not saved.settings or Change.OPTIMIZER_OPTIONS in changes
        optimizers.restore(stepper.optimizer, folder / stepper.trainee.optimizer_file, keep_settings=keep_settings)
    watch.note(f"Continuing from step {saved.progress.step}.")


def _quantise(trainee: Trainee[Any, Any], parameters: Sequence[torch.Tensor], setup: Setup) -> None:
    """Every rank checks the same clip, and so keeps the same layers."""
    dtypes = setup.start.dtypes
    quantising.quantise(trainee, dtypes)
    if dtypes.int8_layers is None:
        required = setup.settings.precision == "int8"
        dtypes.int8_layers = quantising.check(trainee, parameters, setup.assignment.trained, required=required)


def with_room_for_wide_layers(trainee: Trainee[Any, Any], setup: Setup, fit: Fit) -> Fit:
    """The memory was planned before the check, and a block with a layer that is not in int8 may keep more."""
    blocks = trainee.blocks()[-fit.needs.blocks :]
    widened = sum(not all(map(is_int8, frozen_layers([block]).values())) for block in blocks)
    if not (widened and trainee.hardware.int8_products):
        return fit
    in_floats = replace(setup.assignment, hardware=replace(trainee.hardware, int8=False))
    fit = budget.with_wider_blocks(fit, widened, setup.start.family.costs(in_floats).needs().kept_block)
    for block in blocks[: fit.checkpointed]:
        frozen.checkpoint_activations(block)
    return fit
