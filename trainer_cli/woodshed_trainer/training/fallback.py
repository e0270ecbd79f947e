"""What a run gives up after a full device or an overflow. It then starts again, as a resume would."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import BaseModel

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import write_text
from woodshed_schemas.runs.folder import RunFolder

from ..runtime.shortage import out_of_memory
from ..setup.resolving import Setup
from .run_state import RunState
from .scaling import Overflow

_TRIES = 3  # from no recomputed block to all of them; each try loads the model again
_SHORTAGE = "out-of-memory.json"
_ROOMIER = 1.25  # a budget so many times greater is another machine's, or one that its user has cleared


@dataclass(frozen=True)
class Fallback:
    checkpointed: int = 0  # blocks, at least
    fp32: bool = False


class _Shortage(BaseModel):
    """It lies beside the checkpoints, since the one that a fallback starts from is already written."""

    device: str  # its kind
    budget: int
    checkpointed: int


def recalled_blocks(run: RunFolder, setup: Setup) -> int:
    """How many blocks the run has had to recompute on a device like this, so that a resume need not run out again."""
    try:
        shortage = _Shortage.model_validate_json((run.path / _SHORTAGE).read_bytes())
    except (OSError, ValueError):
        return 0
    alike = shortage.device == setup.start.hardware.device.type and setup.fit.budget < _ROOMIER * shortage.budget
    return min(shortage.checkpointed, setup.fit.needs.blocks) if alike else 0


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
    shortage = _Shortage(device=state.trainee.hardware.device.type, budget=state.fit.budget, checkpointed=checkpointed)
    with suppress(OSError, WoodshedError):  # then a resume only has to find it out again
        write_text(state.run.path / _SHORTAGE, shortage.model_dump_json())
    return replace(so_far, checkpointed=checkpointed)
