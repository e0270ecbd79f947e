"""The settings of the DDPM family."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ..errors import SettingsError
from ..messages import setting
from .changes import Fixed, Measurements, Previews, Training
from .common import BatchSize, Rate, Schedule, Settings, WeightDecay
from .players import Program

Side = Annotated[int, Field(ge=8, le=512, multiple_of=8)]
ResizeMode = Literal["fit", "fill", "stretch"]
NO_INT8 = "int8 is for frozen weights, and a DDPM trains all of its own; choose bf16 or auto."


def unet_folder(pipeline: Path) -> Path:
    """Early pipelines, Google's among them, keep every file at the top."""
    return pipeline / "unet" if (pipeline / "unet").is_dir() else pipeline


class DdpmSettings(Settings):
    medium: ClassVar[Literal["songs", "pictures"]] = "pictures"
    short_names: ClassVar = {"ddpm": None}
    family_title: ClassVar = "DDPM"
    players: ClassVar = (Program("diffusers", "load it with `DDPMPipeline.from_pretrained`.", needs_folder=True),)
    hub_hint: ClassVar = r"ddpm"

    @classmethod
    def holds_model(cls, folder: Path) -> bool:
        try:
            index = json.loads((folder / "model_index.json").read_text(encoding="utf-8-sig"))
            if index["unet"][1] != "UNet2DModel" or index.keys() & {"vae", "vqvae"}:
                return False
        except (OSError, ValueError, LookupError, TypeError):
            return False
        unet = unet_folder(folder)
        if not ((unet / "config.json").is_file() and any(unet.glob("diffusion_pytorch_model*"))):
            raise SettingsError(f"The pipeline {folder} lacks its UNet's config or weights; copy it again.", "model")
        return True

    @classmethod
    def lists_model(cls, files: Collection[str]) -> bool:
        return "model_index.json" in files and not any(name.startswith(("vae/", "vqvae/")) for name in files)

    lr: Rate = 1e-4
    schedule: Schedule = "constant"  # the average of the weights does what a falling rate would
    weight_decay: WeightDecay = 0
    batch_size: BatchSize = 16

    resolution: Fixed[Side | None] = Field(
        None, description="The long side of the pictures' canvas. Default: a pretrained model's own, else 64."
    )
    aspect: Fixed[str | None] = Field(
        None,
        pattern=r"^(auto|[1-9]\d{0,3}:[1-9]\d{0,3})$",
        description="The canvas's shape, such as 16:9, or auto for the pictures' median. Default: square.",
    )
    width: Fixed[Side | None] = Field(
        None, description="The canvas's exact width. With `height`, it replaces `resolution`."
    )
    height: Fixed[Side | None] = Field(None, description="The canvas's exact height.")
    resize_mode: Measurements[ResizeMode] = Field(
        "fill", description="fill crops a picture, fit pads it with black, and stretch distorts it."
    )
    flip: Training[bool] = Field(False, description="Mirror half of the pictures at random.")
    workers: Training[int] = Field(4, ge=1, le=64, description="Threads that read pictures during the scan.")

    channels: Fixed[int] = Field(64, ge=8, le=256, multiple_of=8, description="A new UNet's width at its first level.")
    levels: Fixed[int | None] = Field(
        None, ge=2, le=6, description="A new UNet's depth. Default: what suits the canvas."
    )
    beta_schedule: Fixed[Literal["linear", "scaled_linear", "squaredcos_cap_v2"]] = Field(
        "linear", description="A new UNet's noise schedule. A pretrained one keeps its own."
    )
    ema_decay: Training[float] = Field(
        0.9999, ge=0, lt=1, description="The decay that a UNet's averaged weights warm up to; 0 for no averaging."
    )
    preview_count: Previews[int] = Field(4, ge=1, le=64, description="Pictures in a preview grid.")
    title: Training[str | None] = Field(None, max_length=200, description="The model's name, for its README.")
    tf32: Measurements[bool] = Field(False, description="Let an NVIDIA GPU round fp32 matrix products to TF32.")

    @model_validator(mode="after")
    def _one_canvas(self) -> Self:
        if (self.width is None) != (self.height is None):
            raise SettingsError(
                "Give " + setting("width") + " and " + setting("height") + " together.",
                "width" if self.height else "height",
            )
        if self.width and (self.resolution or self.aspect):
            raise SettingsError(
                "Give "
                + setting("width")
                + " and "
                + setting("height")
                + ", or "
                + setting("resolution")
                + " and "
                + setting("aspect")
                + ", not both.",
                "resolution",
            )
        return self

    @model_validator(mode="after")
    def _no_int8(self) -> Self:
        if self.precision == "int8":
            raise SettingsError(NO_INT8, "precision")
        return self
