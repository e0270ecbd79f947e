"""Telling when what a model made is silent or not finite, and why."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from woodshed_schemas.protocol.requests import SampleRequest

from ..data.songs.analysis import SILENCE
from ..runtime.watch import Watch

CHECK_THE_MODEL = "try precision fp32, and check the model's files with `woodshed doctor --model`"


def fault_of(latents: Sequence[Tensor], audio: np.ndarray | None) -> str | None:
    """What is wrong, to follow the thing's name. `audio` is what `latents` were decoded to, if they were."""
    if not all(part.isfinite().all() for part in latents):
        return "is not finite, because the model's output holds NaN or infinity"
    if audio is None:
        return None
    if not np.isfinite(audio).all():
        culprit = "the audio decoder's" if latents else "the model's or the audio decoder's"
        return f"is not finite, because {culprit} output holds NaN or infinity"
    if not audio.size or np.ptp(audio, axis=-1).max() < SILENCE:  # a constant offset is not heard either
        return "is silent, because what the model made decodes to a sound that is never above -60 dB"
    return None


def warn_of_sample(request: SampleRequest, watch: Watch, latents: Tensor, audio: np.ndarray | None = None) -> None:
    fault = fault_of([latents], audio)
    if fault:
        first = "lower the adapter's strength, or use an earlier one; if it is the same without an adapter, "
        watch.warn(f"The sample {fault}; {first if request.adapter else ''}{CHECK_THE_MODEL}.")
