"""The picture models' part in `woodshed doctor --model`."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from diffusers import UNet2DModel
from torch import Tensor, nn

from woodshed_schemas.settings.ddpm import unet_folder

from ..doctor_hooks import DoctorHooks
from .demo import sunset
from .family import Ddpm
from .load import read_weights, starting_unet


class DdpmHooks(DoctorHooks[Ddpm]):
    # Adam's first steps move every weight by the whole rate, so the default could overshoot on a trained UNet.
    settings: ClassVar[Mapping[str, Any]] = {"lr": 5e-6}

    @staticmethod
    def write_item(folder: Path) -> None:
        sunset(random.Random(0)).save(folder / "sunset.png")

    @property
    def clip(self) -> str:
        return f"picture of {self.family.layout.canvas}"

    @property
    def loss_limit(self) -> float:
        """The noise on a smooth picture is plain to see, but the picture under heavy noise is not."""
        return 0.1 if self.family.layout.schedule.config.prediction_type == "epsilon" else 0.8

    def check_weights(self) -> None:
        if self.family.pretrained:
            read_weights(unet_folder(self.family.pretrained))

    @property
    def network(self) -> nn.Module:
        return self.family.current

    def prediction(self, output: Any) -> Tensor:
        return output.sample

    def wrong_timesteps(self, timestep: Tensor) -> dict[str, Tensor]:
        last = len(self.family.layout.schedule) - 1
        too_large = (timestep * last).long().clamp(max=last)
        return {"reversed": last - timestep, "too large": too_large, "too small": timestep // last}

    def _stock(self) -> UNet2DModel:
        family = self.family
        if family.pretrained is None:
            return starting_unet(family.layout.config, None, family.settings.seed).eval()
        return UNet2DModel.from_pretrained(unet_folder(family.pretrained))

    def stock_prediction(self, *arguments: Tensor) -> Tensor:
        noisy, timesteps = arguments
        return self._stock()(noisy.float().cpu().contiguous(), timesteps.cpu()).sample


HOOKS = DdpmHooks
