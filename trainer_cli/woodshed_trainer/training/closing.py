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


def _measure_best(context: Context, best_step: int) -> Reloaded:
    family = context.family
    history = context.record.history

    def measure(step: int) -> Measurement:
        losses = validation.measure(family, context.ranks, context.held_out, history.probes, "check")
        return Measurement(step=step, losses=losses)

    with family.exported(newest_best(context.run)):
        file = measure(best_step)
    if not family.hardware.int8:
        return Reloaded(file)
    with family.evaluating(base=True):
        return Reloaded(file, base=measure(0))


def _compare_with_memory(context: Context) -> None:
    family = context.family
    probe = [validation.lone_probe(context.trained, family)]
    with family.evaluating():
        (held,) = validation.measure(family, context.ranks, context.trained, probe, "check")
    with family.exported(context.run.adapter):
        (read,) = validation.measure(family, context.ranks, context.trained, probe, "check")
    if not math.isclose(held, read, rel_tol=0.01):
        context.watch.warn(f"The exported file gives a loss of {read:.4g} where the trained model gives {held:.4g}.")
