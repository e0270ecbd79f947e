"""The settings of the family that teaches ACE-Step's planner."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ..errors import SettingsError
from ..messages import setting
from ..models.planner import SHORT_NAMES, codes_model_beside, holds_planner, lists_planner
from .acestep import LONGEST_SECONDS
from .changes import Measurements, Origin, Training
from .common import Model, Rate
from .players import Program
from .songs import ConditionDropout, Passes, Rank, SongSettings


class PlannerSettings(SongSettings):
    short_names: ClassVar = SHORT_NAMES
    hub_hint: ClassVar = r"5Hz-lm|ace-?step.*planner"
    family_title: ClassVar = "the planner"
    players: ClassVar = (
        Program(
            "acestep",
            "put the folder under checkpoints/, choose it as the 5Hz LM and turn Think on.",
            needs_folder=True,
        ),
        Program(
            "comfyui",
            "put the .safetensors file in models/loras, choose it in the Load LoRA node that has a CLIP input, "
            "and keep `generate_audio_codes` on.",
        ),
    )
    fewest_to_hold_out: ClassVar = 3  # its training loss rewards copying, so it says next to nothing
    plain_text: ClassVar[Literal["lyrics", "caption"]] = "lyrics"
    latents_of: ClassVar = "acestep"
    alpha_per_rank: ClassVar = 2.0

    lr: Rate = 2e-4
    clip_seconds: float = Field(
        LONGEST_SECONDS, ge=1, le=LONGEST_SECONDS, description="The most of a song to train on, from its start."
    )
    default_passes: Passes = 20
    adapter: Literal["lora"] = Field("lora", description="The kind of adapter.")
    rank: Rank = 16
    cfg_dropout_prob: Training[ConditionDropout] = 0.1
    preview_seconds: float = Field(60, ge=1, le=240, description="The length of a sampled plan.")

    codes_model: Origin[Model] = Field(
        "acestep", description="The ACE-Step variant that turns songs into codes. One beside the planner comes first."
    )
    context_tokens: Measurements[int] = Field(
        4096, ge=64, le=10**6, description="The most tokens of text and codes in a song; the ACE-Step app's limit."
    )

    @model_validator(mode="before")
    @classmethod
    def _codes_model_beside(cls, values: Any) -> Any:
        """The choice is stored, so a variant that is downloaded later can't change a run's codes."""
        if not isinstance(values, Mapping) or "codes_model" in values:
            return values
        model = values.get("model")
        if isinstance(model, str | Path) and os.path.isabs(model):
            return {**values, "codes_model": codes_model_beside(Path(model))}
        return values

    @model_validator(mode="after")
    def _has_no_sampling_steps(self) -> Self:
        if self.preview_steps is not None:
            raise SettingsError(
                "A plan has no sampling steps; leave " + setting("preview_steps") + " out.", "preview_steps"
            )
        return self

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        return holds_planner(folder)

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return lists_planner(files)
