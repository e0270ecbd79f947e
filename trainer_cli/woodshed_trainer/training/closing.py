"""The closing check: the file that the user will keep, read back and played on the base that they will play it on."""

import torch

from woodshed_schemas.messages import action

from ..modeling.products import frozen_layers, unquantised
from ..state.history import Reloaded
from . import export_check, validation
from .run_state import RunState


def check_exported(state: RunState) -> Reloaded:
    """Of best/, by the held-out loss. Where there is no best step, of adapter/, by what the network predicts."""
    with unquantised(frozen_layers(state.trainee.blocks())):
        best = state.record.history.best_kept()
        if best:
            return _measure_best(state, best.step)
        return Reloaded(adapter_agrees=_compare_with_memory(state))


def _measure_best(state: RunState, best_step: int) -> Reloaded:
    trainee = state.trainee
    history = state.record.history
    with trainee.exported(state.best.newest):
        file = state.measure(best_step, "check")
    if not trainee.hardware.int8:
        return Reloaded(file)
    if history.exact_start or history.from_adapter:
        return Reloaded(file, base=history.exact_start)
    with trainee.evaluating(base=True):
        return Reloaded(file, base=state.measure(0, "check"))


def _predictions(state: RunState) -> torch.Tensor:
    """The network's output for one fixed draw, under the weights that are in place. Empty on a rank without it."""
    trainee = state.trainee
    outputs = [torch.empty(0)]

    def record(_module: torch.nn.Module, _arguments: object, output: object) -> None:
        outputs.append(trainee.prediction(output).to("cpu", torch.float32, copy=True).flatten())

    with trainee.in_use.register_forward_hook(record):
        probe = validation.lone_probe(state.trained, trainee)
        validation.measure(trainee, state.ranks, state.trained, [probe], "check")
    return torch.cat(outputs)


def _compare_with_memory(state: RunState) -> bool | None:
    """None if there is nothing to go by: training changed nothing, or the model itself predicts no finite number."""
    trainee = state.trainee
    with trainee.evaluating(base=True):
        base = _predictions(state)
    with trainee.evaluating():
        trained = _predictions(state)
    with trainee.exported(state.run.adapter):
        reloaded = _predictions(state)
    untouched = torch.equal(base, trained) and torch.equal(trained, reloaded)
    telling = trained.isfinite().all() and not untouched
    own = export_check.share_missed(base, trained, reloaded) if telling else None
    missed = state.ranks.gather(own)[0]
    if missed is None:
        return None
    agrees = missed <= export_check.LIMIT
    if not agrees:
        state.watch.warn(
            "Loaded again, the exported file of "
            + action("adapter")
            + f" misses {missed:.0%} of what training changed."
        )
    return agrees
