"""The lifecycle of an adapter on a frozen model, which the music families share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from torch import nn

from ..adapters import Adapters
from ..modeling import frozen
from ..runtime.watch import Watch
from .assignment import L, S
from .costs import Costs
from .trainee import Trainee


class Adapted(NamedTuple):
    model: nn.Module
    adapters: Adapters
    blocks: Sequence[nn.Module]
    first: int = 0  # the lowest block with an adapter; those below it keep nothing for the backward pass


class AdapterTrainee(Trainee[S, L]):
    """A family says how its file is played and written, and may round the adapter as that file will."""

    def __init__(
        self, costs: Costs[S, L], adapted: Adapted, checkpointed: int, watch: Watch, frames_per_second: float
    ) -> None:
        super().__init__(costs, adapted.model, watch, frames_per_second)
        self.adapters = adapted.adapters
        self._blocks = list(adapted.blocks)
        # The lowest are differentiated last, when the others' activations are gone.
        for block in self._blocks[adapted.first :][:checkpointed]:
            frozen.checkpoint_activations(block)

    @abstractmethod
    def _playing(self, folder: Path) -> AbstractContextManager[None]:
        """Within this, the model plays the adapter that `export` wrote into `folder`, and no other."""

    def _rounded(self) -> AbstractContextManager[None]:
        return nullcontext()

    def blocks(self) -> Sequence[nn.Module]:
        return self._blocks

    def evaluating(self, *, base: bool = False) -> AbstractContextManager[None]:
        return self._in_eval_mode(self.adapters.disabled() if base else self._rounded())

    def exported(self, folder: Path) -> AbstractContextManager[None]:
        return self._in_eval_mode(self._playing(folder))

    @contextmanager
    def _in_eval_mode(self, weights: AbstractContextManager[None]) -> Iterator[None]:
        training = self.model.training
        self.model.eval()
        try:
            with weights:
                yield
        finally:
            self.model.train(training)
