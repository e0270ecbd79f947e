"""The closing check: the file that the user will keep, read back and played on the base that they will play it on."""

import math

from ..modeling.products import frozen_layers, unquantised
from ..state.derived import newest_best
from ..state.history import Measurement, Reloaded
from . import validation
from .context import Context


def check_exported(context: Context) -> Reloaded | None:
    """None where nothing is held out; a file that differs from the model is then only a warning."""
    with unquantised(frozen_layers(context.family.blocks())):
        if best := context.record.history.best_kept():
            return _measure_best(context, best.step)
        _compare_with_memory(context)
    return None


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


def _compare_with_memory(context: Context) -> None:
    family = context.family
    probe = [validation.lone_probe(context.trained, family)]
    with family.evaluating():
        (held,) = validation.measure(family, context.ranks, context.trained, probe, "check")
    with family.exported(context.run.adapter):
        (read,) = validation.measure(family, context.ranks, context.trained, probe, "check")
    if not math.isclose(held, read, rel_tol=0.01):
        context.watch.warn(f"The exported file gives a loss of {read:.4g} where the trained model gives {held:.4g}.")
