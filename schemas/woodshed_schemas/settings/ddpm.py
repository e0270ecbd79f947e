"""The settings of the DDPM family."""

from collections.abc import Collection
from pathlib import Path
from typing import ClassVar, Literal

from .common import Settings


class DdpmSettings(Settings):
    medium: ClassVar[Literal["songs", "pictures"]] = "pictures"
    short_names: ClassVar = {"ddpm": None}
    hub_hint: ClassVar = r"ddpm"

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        return (folder / "model_index.json").is_file() and not (folder / "vae").exists()

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return "model_index.json" in files and not any(name.startswith("vae/") for name in files)
