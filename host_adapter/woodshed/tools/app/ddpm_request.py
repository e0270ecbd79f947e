"""The arguments of `train_ddpm`: the app's bounds on them, and the settings that they stand for."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator

from woodshed_schemas.settings import Checked
from woodshed_schemas.settings.ddpm import ResizeMode

Resolution = Annotated[int, Field(ge=64, le=512, multiple_of=8)]


class Stage(Checked):
    resolution: Resolution
    epochs: int = Field(ge=1, le=100_000)


class Request(Checked):
    model_name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=96)]
    epochs: int = Field(ge=0, le=100_000)
    resolution: Resolution
    batch_size: int = Field(ge=1, le=64)
    learning_rate: float = Field(ge=1e-7, le=0.1)
    gradient_accumulation_steps: int = Field(ge=1, le=64)
    dataloader_num_workers: int = Field(ge=0, le=16)
    mixed_precision: Literal["fp16", "no"]
    save_every: int = Field(ge=1, le=1000)
    preview_steps: int = Field(ge=1, le=500)
    training_intensity: int = Field(ge=10, le=100)
    preview_enabled: bool
    preview_every: int = Field(ge=1, le=100_000)
    preview_prompt: str
    preview_seed: int
    completed_epochs: int = Field(ge=0, le=10**6)
    training_aspect_ratio: Literal[
        "Dataset (Auto)",
        "1:1 (Square)",
        "16:9 (Widescreen)",
        "9:16 (Portrait)",
        "4:3 (Classic)",
        "3:4 (Portrait Classic)",
        "3:2 (Photo)",
        "2:3 (Portrait Photo)",
    ]
    resize_mode: ResizeMode
    progressive_stages: list[Stage] | None
    progressive_auto_batch: bool

    @field_validator("model_name")
    @classmethod
    def _fit_for_a_file(cls, name: str) -> str:
        if set(name) & set("<>:|?*\\\0"):
            raise ValueError("it should hold none of < > : | ? * \\ or NUL")
        return name

    @field_validator("progressive_stages")
    @classmethod
    def _rising(cls, stages: list[Stage] | None) -> list[Stage] | None:
        if any(before.resolution >= after.resolution for before, after in pairwise(stages or ())):
            raise ValueError("each stage should have a higher resolution than the one before")
        return stages

    @property
    def aspect(self) -> str:
        ratio = self.training_aspect_ratio.split()[0]
        return "auto" if ratio == "Dataset" else ratio

    def training(self) -> dict[str, Any]:
        """The settings that decide what the weights become."""
        return {
            "batch_size": self.batch_size,
            "lr": self.learning_rate,
            "accumulate": self.gradient_accumulation_steps,
            "precision": "mixed" if self.mixed_precision == "fp16" else "fp32",
            "resize_mode": self.resize_mode,
            "tf32": True,
        }

    def running(self) -> dict[str, Any]:
        """The settings that leave the weights as they are."""
        previews = {"preview_every_epochs": self.preview_every} if self.preview_enabled else {"preview_every": 0}
        return previews | {
            "title": self.model_name,
            "workers": max(1, self.dataloader_num_workers),
            "training_intensity": self.training_intensity,
            "save_every_epochs": self.save_every,
            "export_every_epochs": self.save_every,
            "keep_checkpoints": 1,
            "preview_steps": self.preview_steps,
            "preview_seed": self.preview_seed % 2**63,
        }
