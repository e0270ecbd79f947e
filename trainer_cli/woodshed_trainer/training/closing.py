"""The closing check: the file that the user will keep, read back and played on the base that they will play it on."""

import torch

from ..families.doctor_hooks import hooks_class
from ..modeling.products import frozen_layers, unquantised
from ..state.derived import newest_best
from ..state.history import Measurement, Reloaded
from . import export_check, validation
from .context import Context


def check_exported(context: Context) -> Reloaded:
    """Of best/, by the held-out loss. Where there is no best step, of adapter/, by what the network predicts."""
    with unquantised(frozen_layers(context.family.blocks())):
        if best := context.record.history.best_kept():
            return _measure_best(context, best.step)
        return Reloaded(adapter_agrees=_compare_with_memory(context))


def measure_exact_start(context: Context) -> Measurement:
    """The starting adapter without int8. The closing check needs it, and by then those weights are gone."""
    with unquantised(frozen_layers(context.family.blocks())), context.family.evaluating():
        return _measure(context, 0)


def _measure(context: Context, step: int) -> Measurement:
    probes = context.record.history.probes
    return Measurement(
        step=step, losses=validation.measure(context.family, context.ranks, context.held_out, probes, "check")
    )


def _measure_best(context: Context, best_step: int) -> Reloaded:
    family = context.family
    history = context.record.history
    with family.exported(newest_best(context.run)):
        file = _measure(context, best_step)
    if not family.hardware.int8:
        return Reloaded(file)
    if history.from_adapter:
        return Reloaded(file, base=history.exact_start)
    with family.evaluating(base=True):
        return Reloaded(file, base=_measure(context, 0))


def _predictions(context: Context) -> torch.Tensor:
    """The network's output for one fixed draw, under the weights that are in place. Empty on a rank without it."""
    family = context.family
    hooks = hooks_class(context.settings.family)(family)
    outputs = [torch.empty(0)]

    def record(_module: torch.nn.Module, _arguments: object, output: object) -> None:
        outputs.append(hooks.prediction(output).to("cpu", torch.float32, copy=True).flatten())

    with hooks.network.register_forward_hook(record):
        probe = validation.lone_probe(context.trained, family)
        validation.measure(family, context.ranks, context.trained, [probe], "check")
    return torch.cat(outputs)


def _compare_with_memory(context: Context) -> bool | None:
    """None if there is nothing to go by: training changed nothing, or the model itself predicts no finite number."""
    family = context.family
    with family.evaluating(base=True):
        base = _predictions(context)
    with family.evaluating():
        trained = _predictions(context)
    with family.exported(context.run.adapter):
        reloaded = _predictions(context)
    untouched = torch.equal(base, trained) and torch.equal(trained, reloaded)
    telling = trained.isfinite().all() and not untouched
    own = export_check.share_missed(base, trained, reloaded) if telling else None
    missed = context.ranks.gather(own)[0]
    if missed is None:
        return None
    agrees = missed <= export_check.LIMIT
    if not agrees:
        context.watch.warn(f"Loaded again, the exported file in adapter/ misses {missed:.0%} of what training changed.")
    return agrees
