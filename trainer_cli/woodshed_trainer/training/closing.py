"""The closing check: the file that the user will keep, read back and played on the base that they will play it on."""

import math

import numpy as np

from ..modeling.products import frozen_layers, unquantised
from ..state.derived import newest_best
from ..state.history import Measurement, Reloaded
from . import validation
from .context import Context


def check_exported(context: Context) -> Reloaded | None:
    """None where nothing is held out; a file that differs from the model is then only a warning."""
    family = context.family
    history = context.record.history
    best = history.best_kept()
    with unquantised(frozen_layers(family.blocks())):
        if best is None:
            _compare_with_memory(context)
            return None
        with family.exported(newest_best(context.run)):
            file = Measurement(step=best.step, losses=_measure(context))
        if not family.hardware.int8:
            return Reloaded(file)
        exact = _measure_base(context)
    if history.from_adapter:  # those weights are gone, but int8 moves their loss about as it moves the base model's
        exact = (np.subtract(exact, _measure_base(context)) + history.measurements[0].losses).tolist()
    return Reloaded(file, base=Measurement(step=0, losses=exact))


def _measure(context: Context) -> list[float]:
    return validation.measure(context.family, context.ranks, context.held_out, context.record.history.probes, "check")


def _measure_base(context: Context) -> list[float]:
    with context.family.evaluating(base=True):
        return _measure(context)


def _compare_with_memory(context: Context) -> None:
    family = context.family
    probe = [validation.lone_probe(context.trained, family)]
    with family.evaluating():
        (held,) = validation.measure(family, context.ranks, context.trained, probe, "check")
    with family.exported(context.run.adapter):
        (read,) = validation.measure(family, context.ranks, context.trained, probe, "check")
    if not math.isclose(held, read, rel_tol=0.01):
        context.watch.warn(f"The exported file gives a loss of {read:.4g} where the trained model gives {held:.4g}.")
