"""What `blend` is given."""

from typing import Annotated

from pydantic import Field

from ..settings.common import Checked, Commas, Location, Model
from .requests import Strength


class BlendRequest(Checked):
    adapters: tuple[Location, ...] = Field(
        min_length=1, max_length=16, description="Runs, checkpoints, or adapters' folders, files or hub ids."
    )
    strengths: Annotated[tuple[Strength, ...], Commas] = Field(
        (), description="How strongly each applies, in the same order. Default: 1 for each."
    )
    out: Location = Field(description="The folder to create.")
    model: Model | None = Field(None, description="The model that they must fit. Only Stable Audio's lora-xs needs it.")
