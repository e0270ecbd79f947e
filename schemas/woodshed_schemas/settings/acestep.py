"""The settings of the ACE-Step 1.5 family."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from ..messages import counted
from ..models.acestep import MAIN_REPO, SILENCE, VARIANTS, holds_whole_model, is_model_file
from ..models.model_file import ModelFile
from .changes import Fixed, Measurements, Previews, Training
from .common import Commas, Model
from .players import COMFYUI, Program
from .songs import FlowSettings, Guide, MostSteps, Passes

LONGEST_SECONDS = 600  # that the model generates

Target = Literal[
    "attention", "self_attn", "cross_attn", "mlp",
    "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj",
]  # fmt: skip


class AceStepSettings(FlowSettings):
    short_names: ClassVar = {
        "acestep": "ACE-Step/acestep-v15-base",
        "acestep-turbo": MAIN_REPO,
        **{f"acestep-{variant}": f"ACE-Step/acestep-v15-{variant}" for variant in VARIANTS},
    }
    family_title: ClassVar = "ACE-Step"
    players: ClassVar = (
        Program(
            "acestep",
            "give the folder as the LoRA path, with quantisation off. Keep dots out of its name.",
            needs_folder=True,
        ),
        COMFYUI,
        Program("diffusers", "pass its path to `AceStepPipeline.load_lora_weights`."),
    )
    reworks: ClassVar = ("repaint", "extend", "cover")
    hub_hint: ClassVar = r"^(?!.*(5Hz-lm|planner)).*ace-?step"
    plain_text: ClassVar[Literal["lyrics", "caption"]] = "lyrics"
    alpha_per_rank: ClassVar = 2.0

    clip_seconds: float | None = Field(
        None,
        ge=0.2,
        le=LONGEST_SECONDS,
        description="Length of a training window; a shorter song is used whole. "
        "Default: 60, though ACE-Step trains sung songs whole. The planner's window begins with the song.",
    )
    sung_clip_seconds: Measurements[float | None] = Field(
        None,
        ge=0,
        le=LONGEST_SECONDS,
        description="A longer window for sung songs, so that they train whole. "
        "Default: what memory and `hours` allow, unless `clip_seconds` is given.",
    )
    default_passes: Passes = 300
    max_default_steps: MostSteps = 120_000
    targets: Fixed[Annotated[tuple[Target, ...], Commas]] = Field(
        ("attention", "mlp"),
        min_length=1,
        description="The layers to adapt in each block.",
    )
    hint_prob: Training[float] = Field(
        0, ge=0, le=1, description="Share of clips trained with the hints of their own audio codes, as a plan gives."
    )
    preview_planner: Previews[Model | None] = Field(
        None, description="A planner, such as acestep-planner, through which each preview is played as well."
    )

    @property
    def empty_lyrics(self) -> bool:
        """Whether unlabelled and cut songs are given no lyrics at all."""
        return "empty lyrics" in self.kept_rules

    def window_seconds(self, *, sung: bool) -> float:
        usual = super().window_seconds(sung=sung)
        if sung and self.sung_clip_seconds is not None:
            return max(usual, self.sung_clip_seconds)
        return LONGEST_SECONDS if sung and self.clip_seconds is None else usual

    @classmethod
    def guide(cls, songs: int, steps_per_pass: float) -> Guide:
        """The official LoRA tutorial gives 800 epochs for 10 to 20 songs, and 500 for 100. Between them is a line."""
        epochs = round(800 - 300 * (min(max(songs, 20), 100) - 20) / 80, -1)
        steps = round(epochs * steps_per_pass)
        sentence = (
            f"The official guide suggests about {epochs:.0f} epochs for {counted(songs, 'song')}, "
            f"which here is {steps} steps."
        )
        return Guide(steps=steps, passes=epochs, sentence=sentence)

    @classmethod
    def repository(cls, model: str) -> str:
        # The other variants have repositories of this name, so people expect turbo to have one.
        return MAIN_REPO if model == "ACE-Step/acestep-v15-turbo" else super().repository(model)

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        return holds_whole_model(folder)

    @classmethod
    def is_model(cls, file: ModelFile) -> bool:
        return is_model_file(file)

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return any(name.endswith((SILENCE, "condition_encoder/config.json")) for name in files)
