"""`evaluate`: what it is given, and what it answers."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ..settings.common import Checked, Location
from .report import Gain
from .text import Text

MOST_ADAPTERS = 50


class EvaluateRequest(Checked):
    """Any other key is a setting of `train`, such as `model` or `labels`."""

    model_config = ConfigDict(extra="allow")

    adapters: Annotated[tuple[Location, ...], Field(min_length=1, max_length=MOST_ADAPTERS)] = Field(
        description="A run, a checkpoint, or anyone's adapter as a folder, a file or a hub id."
    )
    data: Location = Field(description="The songs or pictures to measure on.")


class Evaluated(BaseModel):
    path: str
    name: str
    step: int | None = None  # None if it lies in no run
    loss: float | None  # None if it is not finite
    gain: float | None  # a fraction of `base_loss`
    rank: int  # 1 has the lowest loss
    trained_on: list[str]  # those of the data that it is known to have trained on
    past_known: bool  # False if it lies in no run, so that it may have trained on any of them
    beats_base: bool  # by more than luck
    behind_best: bool  # by more than luck
    over_base: Gain | None = None
    best_over_it: Gain | None = None


class Evaluation(BaseModel):
    model: str
    base_loss: float
    adapters: list[Evaluated]  # in the order given
    measured_on: list[str]
    left_out: list[str]  # because one of the adapters trained on them
    message: Text
