"""The seam between the one loop and a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, Literal, TypeVar

import numpy as np
import torch
from PIL.Image import Image
from safetensors.torch import load_file, save_file

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.requests import ExportRequest, SampleRequest, Written
from woodshed_schemas.settings import Settings

from ..data.draw import Draw
from ..runtime.hardware import Hardware
from ..runtime.watch import Watch
from ..state.history import LEVELS, Probe
from ..storage.cache import Cache

S = TypeVar("S", bound=Settings)
Narrowest = Literal["fp32", "bf16", "int8"]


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
    # What was freely generated, in the space of `Family.features`, for the check against copying.
    features: Sequence[torch.Tensor] = ()
    codes: torch.Tensor | None = None  # in place of those, from a model of tokens
    flaws: Sequence[str] = ()  # what the family found wrong with it, each in words that can follow "The plan"


@dataclass(frozen=True)
class Needs:
    """What a run takes, from the model's dimensions alone. Bytes, unless it says otherwise."""

    trainable: int  # parameters; the planner adds them, their gradients and the optimizer's state
    weights: int  # frozen weights while training, mapped pages included
    blocks: int  # how many blocks can be recomputed in the backward pass
    kept_block: int  # activations that one block keeps, for the largest pass
    recomputed_block: int  # the same, if it is recomputed
    scratch: int  # all else at a step's peak
    encode: int  # the peak of preparing, before the model is loaded
    preview: int  # the peak of a preview, above `weights`
    flops: float  # arithmetic of the largest pass, forward and backward
    saved: int  # the family's files in one checkpoint
    cache: int  # disk that the items will take in the cache
    download: int = 0  # still to be fetched


@dataclass(frozen=True)
class Speeds:
    """Seconds on this machine, scaled up from a short timing."""

    forward: float  # an average pass of `batch_size` draws
    backward: float  # with no block recomputed
    encode: float  # all that is not yet cached
    load: float
    preview: float  # one call of `Family.preview`


class Family(ABC, Generic[S]):
    """What differs between models. The loop calls `fetch`, `needs`, `encode`, `load`, then the rest.

    Anything slow reports through `watch.phase` and calls `watch.check` every few seconds.
    """

    optimizer_file: ClassVar[str] = "optimizer.safetensors"  # a `.bin` name is written by torch.save
    frames_per_second: float = 0  # of `features`; 0 for pictures

    def __init__(self, settings: S, hardware: Hardware, watch: Watch) -> None:
        self.settings = settings
        self.hardware = hardware
        self.watch = watch

    @abstractmethod
    def fetch(self) -> str:
        """Find or download the model, refuse a wrong one, and return a fingerprint of its content."""

    @abstractmethod
    def needs(self, items: Sequence[Item]) -> Needs:
        """Works before `fetch` too, and downloads no weights."""

    @abstractmethod
    def sources(self) -> str:
        """A sentence on where the model's parts lie, or will once they are downloaded. Needs no `fetch`."""

    @abstractmethod
    def measure_speeds(self, items: Sequence[Item], cache: Cache) -> Speeds:
        """Time a slice of the model at its true width, on random weights. Needs no `fetch`."""

    @abstractmethod
    def narrowest_precision(self, items: Sequence[Item]) -> Narrowest:
        """The narrowest arithmetic that could make this model faster on a CPU. Needs no `fetch`."""

    def options(self, items: Sequence[Item]) -> Sequence[dict[str, float]]:
        """Values for the settings that are left to the machine, each costlier and better than the one before."""
        return [{}]

    def adopt(self, option: dict[str, float]) -> None:
        """Take one of `options`. It comes before `encode`."""
        self.settings = self.settings.model_copy(update=option)

    def needs_lines(self, item: Item) -> bool:
        """Whether clips hold only a part of this song, and so should be given only the lines sung in that part."""
        return False

    def review(self, items: Sequence[Item]) -> str:
        """Warn of items that won't train as their owner expects, and say how they are cut. Needs no `fetch`."""
        return ""

    @abstractmethod
    def encode(self, items: Sequence[Item], cache: Cache) -> None:
        """Fill the cache, one sub-model in memory at a time. Keep the entries, not their tensors."""

    @abstractmethod
    def load(self, recompute: int) -> torch.nn.Module:
        """The model in training mode; what requires a gradient is trained.

        The global generator is already seeded. `recompute` blocks keep no activations, which must not
        change a bit of the result.
        """

    @abstractmethod
    def blocks(self) -> Sequence[torch.nn.Module]:
        """The repeated blocks, each run through its `__call__`: the units that FSDP shards."""

    @abstractmethod
    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        """One pass, under the hardware's autocast. Yield it whole, or clip by clip to hold one graph at a time.

        The global generator is seeded from the first draw.
        """

    def effort(self, item: Item) -> float:
        """The most work that a draw of this item takes, relative to other items'."""
        return 1

    def draw_effort(self, draw: Draw) -> float:
        """The work of this very draw, on the scale of `effort`."""
        return self.effort(draw.item)

    def validation_levels(self) -> Sequence[float]:
        """The noise levels at which held-out items are measured, rising. Needs no `fetch`."""
        return LEVELS

    def probes(self, held_out: Sequence[Item]) -> list[Probe]:
        """The fixed tests of the held-out items. Needs no `fetch`, though weights may be estimates until `encode`.

        By default, every level for every item. A lone item gets two windows, so that its spread can be seen.
        """
        windows = range(2 if len(held_out) == 1 else 1)
        levels = self.validation_levels()
        return [Probe(item=item.name, window=w, level=level) for item in held_out for w in windows for level in levels]

    def draw_weight(self, draw: Draw) -> float:
        """How much its loss counts in a step's mean, such as its number of tokens."""
        return 1

    def updated(self, step: int) -> None:
        """Called after optimizer update number `step`, from 1."""

    @abstractmethod
    def evaluating(self, *, base: bool = False) -> AbstractContextManager[None]:
        """Within this, the model is what `export` would write, or the untrained one; no dropout."""

    @abstractmethod
    def preview(self, items: Sequence[Item], *, base: bool) -> Iterator[Rendering]:
        """Render from `preview_seed` and the training items' labels. Called within `evaluating(base=base)`."""

    @abstractmethod
    def preview_cost(self, items: Sequence[Item]) -> float:
        """About how long one `preview` takes, in training passes."""

    @abstractmethod
    def features(self, item: Item) -> torch.Tensor:
        """The item as [frames, channels], from the cache. A picture is one frame, and codes have no channels."""

    def save(self, model: torch.nn.Module, folder: Path, step: int) -> None:
        """Write into a checkpoint all that the family needs to carry on exactly."""
        save_file({name: p.detach().contiguous() for name, p in trainable(model).items()}, folder / _WEIGHTS)

    def restore(self, model: torch.nn.Module, folder: Path) -> None:
        saved = load_file(folder / _WEIGHTS)
        wanted = trainable(model)
        if {name: t.shape for name, t in saved.items()} != {name: p.shape for name, p in wanted.items()}:
            raise WoodshedError(f"The weights in {folder} do not fit this model and adapter; train a new run.")
        with torch.no_grad():
            for name, parameter in wanted.items():
                parameter.copy_(saved[name])

    @abstractmethod
    def export(self, folder: Path, step: int) -> None:
        """Write what the user keeps into an empty folder, with a README.md on how to play it."""

    def export_checkpoint(self, checkpoint: Path, folder: Path, step: int) -> None:
        """As `export`, from what `save` wrote. Needs no `fetch` and no data."""
        raise WoodshedError(f"{checkpoint} can't be played or exported; give one of the run's adapter folders.")

    @abstractmethod
    def exported(self, folder: Path) -> AbstractContextManager[None]:
        """As `evaluating`, with the weights read back from what `export` wrote. Restores them after."""

    def finished(self, run: Path) -> None:
        """Called once `run`/adapter holds the last step, and after each update of it before that."""

    @classmethod
    @abstractmethod
    def sample(cls, request: SampleRequest, hardware: Hardware, watch: Watch) -> Written:
        """Write one take to `request.out`. Its adapter is an exported one, and its labels are as training's."""

    @classmethod
    @abstractmethod
    def convert(cls, request: ExportRequest, source: Path, settings: S, watch: Watch) -> Written:
        """`woodshed export`: rewrite the exported folder `source` for another program."""


_WEIGHTS = "weights.safetensors"


@contextmanager
def in_eval_mode(model: torch.nn.Module, weights: AbstractContextManager[None]) -> Iterator[None]:
    """Within this, the model has no dropout, and whichever weights `weights` puts in place."""
    training = model.training
    model.eval()
    try:
        with weights:
            yield
    finally:
        model.train(training)


def trainable(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
