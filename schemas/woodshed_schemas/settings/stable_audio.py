"""The settings of the Stable Audio 3 family."""

from collections.abc import Collection
from pathlib import Path
from typing import ClassVar, Literal

from .songs import SongSettings


class StableAudioSettings(SongSettings):
    short_names: ClassVar = {"stable-audio": "stabilityai/stable-audio-3-small-music-base"}
    hub_hint: ClassVar = r"stable-?audio"
    plain_text: ClassVar[Literal["lyrics", "caption"]] = "caption"
    alpha_per_rank: ClassVar = 1.0

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        return (folder / "model_config.json").is_file() or (folder / "duration_embedder").is_dir()

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return "model_config.json" in files or "duration_embedder/config.json" in files
