"""Loss scaling for fp16, in which small gradients would round to zero (Micikevicius et al., 2018).

torch's GradScaler drops a step that overflows. Here the step is made again, so a run sees the same draws in any
precision, and the scale lives in `Progress`, with the part-done step that it belongs to.
"""

import math

from ..state.checkpoints import Progress

_FIRST_SCALE = 2.0**16
_STEPS_TO_DOUBLE = 1000


class Overflow(Exception):
    """The model itself doesn't fit fp16's range, which no scale mends."""


def begin(progress: Progress, *, fp16: bool) -> None:
    if fp16 != (progress.loss_scale is not None):
        progress.loss_scale = _FIRST_SCALE if fp16 else None
        progress.steps_at_scale = 0
        progress.passes = 0  # their gradients are on the other scale


def adjust(progress: Progress, loss: float, *, applied: bool) -> None:
    """After each update in fp16."""
    assert progress.loss_scale
    if applied:
        progress.steps_at_scale = (progress.steps_at_scale + 1) % _STEPS_TO_DOUBLE
        if not progress.steps_at_scale:
            progress.loss_scale *= 2
        return
    progress.passes = 0
    if not math.isfinite(loss) or progress.loss_scale <= 1:
        raise Overflow
    progress.loss_scale /= 2
    progress.steps_at_scale = 0
