"""The seam between the one loop and a kind of model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.protocol.requests import SampleRequest, Written

from ..runtime.watch import Watch
from ..storage.cache import Cache
from ..storage.locating import Located
from .assignment import Assignment, L, S
from .costs import Costs
from .doctor_hooks import DoctorHooks
from .exporting import Converted, Export, Terms
from .rig import Rig
from .trainee import Trainee

E = TypeVar("E")


class Locate(Protocol):
    def __call__(self, settings: Any, watch: Watch, *, weights: bool, parts: Parts | None) -> Located[Any]: ...


@dataclass(frozen=True)
class Family(Generic[S, L, E]):
    """What differs between models, in the order in which a run calls for it. It holds no state."""

    # Finds the model, and refuses a wrong one. Without `weights` it downloads only configs.
    locate: Locate
    costs: Callable[[Assignment[S, L]], Costs[S, L]]
    # Checks the weights, and returns a digest of them.
    fingerprint: Callable[[Assignment[S, L], Watch], str]
    # Fills the cache with one sub-model in memory at a time. What it returns holds entries, not their tensors.
    encode: Callable[[Assignment[S, L], Cache], E]
    # The global generator is already seeded. So many blocks are checkpointed, which must not change a bit.
    load: Callable[[Assignment[S, L], E, int, Watch], Trainee[S, L]]

    # Writes one take to the request's `out`. Its adapter is an exported one, and its labels are as training's.
    sample: Callable[[SampleRequest, Rig], Written]
    # As `Trainee.export`, from a checkpoint and with no data: the request, the empty folder and the step.
    export_checkpoint: Callable[[Export[S], Path, int], None]
    # By the name of each of its settings' `players`.
    converters: Mapping[str, Callable[[Export[S]], Converted]]
    doctor: type[DoctorHooks[S, L]]
    # Fills an empty folder with the sum of these adapters at these strengths. None where a run makes no adapter.
    blend: Callable[[Terms[S], Export[S], Path], None] | None = None
    # The part of `encode` that reads the user's files, where the rest is slow or depends on what fits a machine.
    encode_items: Callable[[Assignment[S, L], Cache], None] | None = None
