"""What training a model would take. It is known before any weights are downloaded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal

from woodshed_schemas.protocol.items import Item

from ..data.draw import Draw
from ..runtime.watch import Watch
from ..state.history import LEVELS, Method, Probe
from ..storage.cache import Cache
from .assignment import Assignment, L, S

Narrowest = Literal["fp32", "bf16", "int8"]


@dataclass(frozen=True)
class Needs:
    """What a run takes, from the model's dimensions alone. Bytes, unless it says otherwise."""

    trainable: int  # parameters; the budget adds them, their gradients and the optimizer's state
    weights: int  # frozen weights while training, mapped pages included
    blocks: int  # how many blocks can be recomputed in the backward pass
    kept_block: int  # activations that one block keeps, for the largest pass
    checkpointed_block: int  # the same, if it is recomputed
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


@dataclass(frozen=True)
class PreviewRule:
    seconds: float = 5  # a before-and-after pair this cheap is made however short the run
    of_best: bool = False  # whether the step to keep gets one, if it has had none


class Costs(ABC, Generic[S, L]):
    """It changes nothing, so to ask about other settings, make another."""

    preview_rule: ClassVar[PreviewRule] = PreviewRule()
    method: ClassVar[Method] = Method()

    def __init__(self, assignment: Assignment[S, L]) -> None:
        self.layout = assignment.layout
        self.download = assignment.located.download
        self.settings = assignment.settings
        self.hardware = assignment.hardware
        self.items = assignment.items
        self.trained = assignment.trained

    @abstractmethod
    def needs(self) -> Needs: ...

    @abstractmethod
    def narrowest_precision(self) -> Narrowest:
        """The narrowest arithmetic that could make this model faster on a CPU."""

    @abstractmethod
    def preview_passes(self) -> float:
        """The arithmetic of one preview, over that of an average training pass."""

    @abstractmethod
    def time_slice(self, cache: Cache) -> Speeds:
        """Time a slice of the model at its true width, on random weights."""

    def options(self) -> Sequence[dict[str, float]]:
        """Values for the settings that are left to the machine, each costlier and better than the one before."""
        return [{}]

    def needs_lines(self, item: Item) -> bool:
        """Whether clips hold only a part of this song, and so should be given only the lines sung in that part."""
        return False

    def review(self, watch: Watch) -> str:
        """Warn of what won't train as its owner expects, and say how the items are cut."""
        return ""

    def effort(self, item: Item) -> float:
        """The most work that a draw of this item takes, relative to other items'."""
        return 1

    def draw_effort(self, draw: Draw) -> float:
        """The work of this very draw, on the scale of `effort`."""
        return self.effort(draw.item)

    def validation_levels(self) -> Sequence[float]:
        """The timesteps at which held-out items are measured, rising."""
        return LEVELS

    def probes(self, held_out: Sequence[Item]) -> list[Probe]:
        """The fixed tests of the held-out items. A lone item gets two windows, so that its spread can be seen."""
        windows = range(2 if len(held_out) == 1 else 1)
        levels = self.validation_levels()
        return [
            Probe(item=item.name, window=w, timestep=timestep)
            for item in held_out
            for w in windows
            for timestep in levels
        ]
