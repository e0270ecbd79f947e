"""What a run gives up after a full device or an overflow. It then starts again, as a resume would."""

import math
from dataclasses import dataclass, replace

from ..runtime.shortage import out_of_memory
from .run_state import RunState
from .scaling import Overflow

_TRIES = 3  # from no recomputed block to all of them; each try loads the model again


@dataclass(frozen=True)
class Fallback:
    checkpointed: int = 0  # blocks, at least
    fp32: bool = False


def after(error: Exception, state: RunState, so_far: Fallback) -> Fallback | None:
    """None where nothing would help."""
    if isinstance(error, Overflow):
        state.watch.warn(
            f"This model overflows fp16, so the run goes on in fp32 from step {state.record.progress.step}."
        )
        return replace(so_far, fp32=True)
    blocks = state.fit.needs.blocks
    # The other ranks would be waiting for this one in the middle of a step.
    if not out_of_memory(error) or state.fit.checkpointed >= blocks or state.ranks.size > 1:
        return None
    checkpointed = min(blocks, state.fit.checkpointed + math.ceil(blocks / _TRIES))
    state.watch.warn(
        f"Memory ran out on {state.trainee.hardware.device}, so the step is made again with {checkpointed} of {blocks} "
        "blocks recomputed, which is slower and gives the same weights."
    )
    return replace(so_far, checkpointed=checkpointed)
