"""The closing check: the file that the user will keep, read back and played on the base that they will play it on."""

import math

from ..modeling.products import frozen_layers, unquantised
from ..state.derived import newest_best
from ..state.history import Measurement, Reloaded
from . import validation
from .context import Context


def check_exported(job: Context) -> Reloaded | None:
    """None where nothing is held out; a file that differs from the model is then only a warning."""
    with unquantised(frozen_layers(job.family.blocks())):
        if best := job.state.history.best_kept():
            return _measure_best(job, best.step)
        _compare_with_memory(job)
    return None


def _measure_best(job: Context, best_step: int) -> Reloaded:
    family = job.family
    history = job.state.history

    def measure(step: int) -> Measurement:
        losses = validation.measure(family, job.ranks, job.held_out, history.probes, "check")
        return Measurement(step=step, losses=losses)

    with family.exported(newest_best(job.run)):
        file = measure(best_step)
    if not family.hardware.int8:
        return Reloaded(file)
    with family.evaluating(base=True):
        return Reloaded(file, base=measure(0))


def _compare_with_memory(job: Context) -> None:
    family = job.family
    probe = [validation.lone_probe(job.trained, family)]
    with family.evaluating():
        (held,) = validation.measure(family, job.ranks, job.trained, probe, "check")
    with family.exported(job.run.adapter):
        (read,) = validation.measure(family, job.ranks, job.trained, probe, "check")
    if not math.isclose(held, read, rel_tol=0.01):
        job.watch.warn(f"The exported file gives a loss of {read:.4g} where the trained model gives {held:.4g}.")
