"""The picture models' part in `woodshed doctor --model`."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from diffusers import UNet2DModel
from torch import Tensor

from woodshed_schemas.settings import DdpmSettings
from woodshed_schemas.settings.ddpm import unet_folder

from ..doctor_hooks import DoctorHooks
from .demo import sunset
from .layout import Layout, choose_layout
from .load import read_weights, starting_unet


class DdpmHooks(DoctorHooks[DdpmSettings, Path | None]):
    # Adam's first steps move every weight by the whole rate, so the default could overshoot on a trained UNet.
    settings: ClassVar[Mapping[str, Any]] = {"lr": 5e-6}

    @staticmethod
    def write_item(folder: Path) -> None:
        sunset(random.Random(0)).save(folder / "sunset.png")

    @property
    def _unet(self) -> Layout:
        return choose_layout(self.assignment.settings, self.assignment.items, self.layout)

    @property
    def clip(self) -> str:
        return f"picture of {self._unet.canvas}"

    @property
    def loss_limit(self) -> float:
        """The noise on a smooth picture is plain to see, but the picture under heavy noise is not."""
        return 0.1 if self._unet.schedule.config.prediction_type == "epsilon" else 0.8

    def check_weights(self) -> None:
        if self.layout:
            read_weights(unet_folder(self.layout))

    def wrong_timesteps(self, timestep: Tensor) -> dict[str, Tensor]:
        last = len(self._unet.schedule) - 1
        too_large = (timestep * last).long().clamp(max=last)
        return {"reversed": last - timestep, "too large": too_large, "too small": timestep // last}

    def _stock(self) -> UNet2DModel:
        if self.layout is None:
            return starting_unet(self._unet.config, None, self.assignment.settings.seed).eval()
        return UNet2DModel.from_pretrained(unet_folder(self.layout))

    def stock_prediction(self, *arguments: Tensor) -> Tensor:
        noisy, timesteps = arguments
        return self._stock()(noisy.float().cpu().contiguous(), timesteps.cpu()).sample
