"""The settings of the ACE-Step 1.5 family."""

from collections.abc import Collection
from pathlib import Path
from typing import ClassVar, Literal

from .songs import SongSettings


class AceStepSettings(SongSettings):
    short_names: ClassVar = {"acestep": "ACE-Step/acestep-v15-base"}
    hub_hint: ClassVar = r"ace-?step"
    plain_text: ClassVar[Literal["lyrics", "caption"]] = "lyrics"
    alpha_per_rank: ClassVar = 2.0

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        return (folder / "silence_latent.pt").is_file() or (folder / "condition_encoder").is_dir()

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return any(name.endswith(("silence_latent.pt", "condition_encoder/config.json")) for name in files)
