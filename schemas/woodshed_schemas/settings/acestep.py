"""The settings of the ACE-Step 1.5 family."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from .acestep_files import MAIN_REPO, SILENCE, VARIANTS, holds_whole_model, is_model_file
from .common import Commas
from .model_file import ModelFile
from .songs import SongSettings

Target = Literal[
    "attention", "self_attn", "cross_attn", "mlp",
    "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj",
]  # fmt: skip


class AceStepSettings(SongSettings):
    short_names: ClassVar = {
        "acestep": "ACE-Step/acestep-v15-base",
        "acestep-turbo": MAIN_REPO,
        **{f"acestep-{variant}": f"ACE-Step/acestep-v15-{variant}" for variant in VARIANTS},
    }
    hub_hint: ClassVar = r"ace-?step"
    plain_text: ClassVar[Literal["lyrics", "caption"]] = "lyrics"
    alpha_per_rank: ClassVar = 2.0
    structural: ClassVar[tuple[str, ...]] = (*SongSettings.structural, "targets")

    clip_seconds: float = Field(
        60, ge=0.2, le=240, description="Length of a training window; a shorter song is used whole, with its lyrics."
    )
    targets: Annotated[tuple[Target, ...], Commas] = Field(
        ("attention",),
        min_length=1,
        description="What to adapt in each block: attention, self_attn, cross_attn, mlp, or a name such as q_proj.",
    )

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        return holds_whole_model(folder)

    @classmethod
    def is_model(cls, file: ModelFile) -> bool:
        return is_model_file(file)

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return any(name.endswith((SILENCE, "condition_encoder/config.json")) for name in files)
