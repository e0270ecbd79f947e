"""The second check of int8: at the first validation, on whole clips and at every level, against the exact base."""

from functools import partial

from woodshed_schemas.messages import setting

from ..modeling.products import frozen_layers, unquantised
from ..runtime.ranks import Ranks
from ..state.history import Measurement
from . import quantising, validation
from .loading import with_room_for_wide_layers
from .run_state import RunState

MOST_DRIFT = 0.03  # of the loss at any level; rounding a sound model moves it by well under a hundredth


def checked(state: RunState, rounded: Measurement) -> Measurement:
    """The first measurement, made again if layers had to be widened. The exact one is kept for the closing check."""
    history = state.record.history
    layers = frozen_layers(state.trainee.blocks())
    with state.trainee.evaluating(base=not history.from_adapter):
        with unquantised(layers):
            exact = state.measure(0, "check")
        history.exact_start = exact
        found = _drift(state, rounded, exact)
        if not found > MOST_DRIFT:
            return rounded
        rounded = _widen(state, rounded, exact)
    state.dtypes.int8_layers = [name for name, layer in layers.items() if layer.int8]
    state.fit = with_room_for_wide_layers(state.trainee, state.setup, state.fit)
    left = _drift(state, rounded, exact)
    said = (
        f"In int8 the held-out loss was {found:.1%} from the exact one, so only {len(state.dtypes.int8_layers)} of "
        f"{len(layers)} layers stay in int8, and it is now {left:.1%} from it."
    )
    if left > MOST_DRIFT:
        state.watch.warn(f"{said} It may learn less than with " + setting("precision", "auto") + ".")
    else:
        state.watch.note(said)
    return rounded


def _drift(state: RunState, rounded: Measurement, exact: Measurement) -> float:
    probes = state.record.history.probes
    pairs = zip(validation.by_level(probes, rounded).values(), validation.by_level(probes, exact).values(), strict=True)
    return max(abs(ours - right) / max(right, 1e-12) for ours, right in [*pairs, (rounded.loss, exact.loss)])


def _widen(state: RunState, rounded: Measurement, exact: Measurement) -> Measurement:
    """Every rank plays the probe that is furthest off, and so widens the same layers."""
    gaps = [abs(ours - right) for ours, right in zip(rounded.losses, exact.losses, strict=True)]
    worst = state.record.history.probes[gaps.index(max(gaps))]
    play = partial(validation.measure, state.trainee, Ranks(), state.held_out, [worst], "check")
    for _ in quantising.widening(state.trainee, play):
        rounded = state.measure(0, "check")
        if _drift(state, rounded, exact) <= MOST_DRIFT:
            return rounded
    if state.settings.precision == "int8":
        return rounded
    for layer in frozen_layers(state.trainee.blocks()).values():
        layer.int8 = None
    return exact
