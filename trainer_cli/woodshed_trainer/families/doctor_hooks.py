"""What `woodshed doctor --model` needs of a family, beyond the seam that training uses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic

import numpy as np
from torch import Tensor

from ..data.songs import tunes
from ..data.songs.audio import write_audio
from ..runtime.watch import Watch
from .assignment import Assignment, L, S

SOUND_SECONDS = 10  # the shortest piece that ACE-Step's own app makes


class DoctorHooks(ABC, Generic[S, L]):
    """The checks record the calls that training makes, `network(noisy, timestep, ...)`."""

    settings: ClassVar[Mapping[str, Any]]  # where the checks depart from a default run
    library: ClassVar[str] = "diffusers"  # whose class makes the `stock_prediction`

    takes_timestep: ClassVar[bool] = True

    def __init__(self, assignment: Assignment[S, L], watch: Watch) -> None:
        self.assignment = assignment
        self.layout = assignment.layout
        self.hardware = assignment.hardware
        self.watch = watch

    @staticmethod
    @abstractmethod
    def write_item(folder: Path) -> None:
        """The one sound or picture that the model is tried on."""

    @property
    @abstractmethod
    def clip(self) -> str:
        """What one draw is, in words that can follow "per"."""

    @property
    @abstractmethod
    def loss_limit(self) -> float:
        """The most that trained weights lose on the item, as a share of the loss of predicting zero."""

    @property
    def loss_doubt_limit(self) -> float:
        """A share above `loss_limit` and within this is a doubt, and no failure."""
        return self.loss_limit

    def check_weights(self) -> None:
        """Refuse any damaged part that `fingerprint` and `encode` have not read."""

    @abstractmethod
    def wrong_timesteps(self, timestep: Any) -> dict[str, Any]:
        """What a mistaken convention would have given the network, by the mistake's name."""

    @abstractmethod
    def stock_prediction(self, *arguments: Any) -> Tensor:
        """What the library's own class makes of the network's arguments, from the files, in float32 on the CPU."""


class SongHooks(DoctorHooks[S, L]):
    """For models that learn from a VAE's latents, as a rule by flow matching."""

    # At the default rate, with no warm-up, the first steps could overshoot.
    settings: ClassVar[Mapping[str, Any]] = {"clip_seconds": SOUND_SECONDS, "estimate": False, "lr": 1e-4}

    @staticmethod
    def write_item(folder: Path) -> None:
        sound = tunes.tune(60, 108, SOUND_SECONDS, np.random.default_rng(0))
        write_audio(folder / "tune.wav", sound, tunes.RATE)
        (folder / "tune.caption.txt").write_text(tunes.CAPTION, encoding="utf-8")
        (folder / "tune.lyrics.txt").write_text("[Instrumental]", encoding="utf-8")

    @property
    def loss_limit(self) -> float:
        """Knowing only that latents have unit variance scores 1 / (2 (t² + (1 - t)²)): 0.83 at the levels tried."""
        return 0.8

    @property
    def loss_doubt_limit(self) -> float:
        """A healthy ACE-Step XL is reported to start at 0.76 to 0.80, and on songs, which this tune is not."""
        return 0.95

    def wrong_timesteps(self, timestep: Any) -> dict[str, Any]:
        return {"reversed": 1 - timestep, "too large": timestep * 1000, "too small": timestep / 1000}

    @property
    @abstractmethod
    def sample_rate(self) -> int:
        """The VAE's."""

    @abstractmethod
    def through_vae(self, sound: Tensor) -> Tensor:
        """[2, samples], encoded and decoded."""
