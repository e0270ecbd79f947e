"""A loaded model, as the one loop sees it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from PIL.Image import Image
from safetensors.torch import load_file, save_file

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.items import Item

from ..data.draw import Draw
from ..runtime.watch import Watch
from .assignment import L, S
from .costs import Costs

_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Loss:
    values: torch.Tensor  # [n], one per draw, in order; the loop averages and differentiates them
    levels: torch.Tensor  # [n], each draw's noise level in 0..1
    errors: torch.Tensor | None = None  # [n], raw squared error for loss by noise level, if not `values`
    metrics: dict[str, torch.Tensor] = field(default_factory=dict)  # detached scalars, for the loggers
    parts: dict[str, torch.Tensor] = field(default_factory=dict)  # [n] each, by the `part` of the family's probes


@dataclass(frozen=True)
class Rendering:
    """One preview: audio or a picture."""

    name: str  # the file's stem, before the step: the same for the base and for every step
    prompt: str = ""
    audio: np.ndarray | None = None  # [channels, samples], float
    rate: int = 0
    kept: Sequence[tuple[float, float]] = ()  # inpainting: the seconds that were given, not generated
    picture: Image | None = None
    note: str = ""  # how it was played, for the report
    # What was freely generated, in the space of `Trainee.features`, for the check against copying.
    features: Sequence[torch.Tensor] = ()
    codes: torch.Tensor | None = None  # in place of those, from a model of tokens
    flaws: Sequence[str] = ()  # what the family found wrong with it, each in words that can follow "The plan"


class Trainee(ABC, Generic[S, L]):
    """It is whole once it is made: in training mode, with a gradient required of all that is trained.

    Anything slow reports through `watch.phase` and calls `watch.check` every few seconds.
    """

    optimizer_file: ClassVar[str] = "optimizer.safetensors"  # a `.bin` name is written by torch.save

    def __init__(self, costs: Costs[S, L], model: torch.nn.Module, watch: Watch, frames_per_second: float = 0) -> None:
        self.costs = costs
        self.settings = costs.settings
        self.hardware = costs.hardware
        self.model = model.train()
        self.watch = watch
        self.frames_per_second = frames_per_second  # of `features`; 0 for pictures

    @property
    def in_use(self) -> torch.nn.Module:
        """The module that `losses` would call now."""
        return self.model

    def prediction(self, output: Any) -> torch.Tensor:
        """The tensor within what that module returns."""
        return output

    @abstractmethod
    def blocks(self) -> Sequence[torch.nn.Module]:
        """The repeated blocks, each run through its `__call__`: the units that FSDP shards."""

    @abstractmethod
    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        """One pass, under the hardware's autocast. Yield it whole, or clip by clip to hold one graph at a time.

        The global generator is seeded from the first draw.
        """

    def draw_weight(self, draw: Draw) -> float:
        """How much its loss counts in a step's mean, such as its number of tokens."""
        return 1

    def updated(self, step: int) -> None:
        """Called after optimizer update number `step`, from 1."""

    @contextmanager
    def in_fp32(self) -> Iterator[None]:
        """Within this, there is no autocast."""
        narrow = self.hardware
        self.hardware = replace(narrow, dtype=torch.float32)
        try:
            yield
        finally:
            self.hardware = narrow

    @abstractmethod
    def evaluating(self, *, base: bool = False) -> AbstractContextManager[None]:
        """Within this, the model is what `export` would write, or the untrained one; no dropout."""

    @abstractmethod
    def exported(self, folder: Path) -> AbstractContextManager[None]:
        """As `evaluating`, with the weights read back from what `export` wrote. Restores them after."""

    @abstractmethod
    def preview(self, *, base: bool) -> Iterator[Rendering]:
        """Render from `preview_seed` and the training items' labels. Called within `evaluating(base=base)`."""

    @abstractmethod
    def features(self, item: Item) -> torch.Tensor:
        """The item as [frames, channels], from the cache. A picture is one frame, and codes have no channels."""

    def save(self, folder: Path, step: int) -> None:
        """Write into a checkpoint all that the family needs to carry on exactly."""
        save_file({name: p.detach().contiguous() for name, p in trainable(self.model).items()}, folder / _WEIGHTS)

    def restore(self, folder: Path) -> None:
        restore_trainable(self.model, folder)

    @abstractmethod
    def export(self, folder: Path, step: int) -> None:
        """Write what the user keeps into an empty folder, with a README.md on how to play it."""

    def finished(self, run: Path) -> None:
        """Called once `run`/adapter holds the last step, and after each update of it before that."""


@torch.no_grad()
def restore_trainable(model: torch.nn.Module, checkpoint: Path) -> None:
    saved = saved_weights(checkpoint)
    wanted = trainable(model)
    if {name: t.shape for name, t in saved.items()} != {name: p.shape for name, p in wanted.items()}:
        raise WoodshedError(f"The weights in {checkpoint} do not fit this model and adapter; train a new run.")
    for name, parameter in wanted.items():
        parameter.copy_(saved[name])


def saved_weights(checkpoint: Path) -> dict[str, torch.Tensor]:
    return load_file(checkpoint / _WEIGHTS)


def trainable(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
