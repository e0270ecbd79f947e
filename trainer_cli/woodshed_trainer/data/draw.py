"""What the loop hands a family to train on."""

from dataclasses import dataclass

import torch

from woodshed_schemas.protocol.items import Item


@dataclass(frozen=True)
class Draw:
    """One use of an item. Every random choice about it (window, noise, level, dropout) follows from here.

    That is why a resume is exact, and why the number of devices does not change the result.
    """

    item: Item
    seed: int
    position: int  # how many draws came before, in the whole run: the index into a quasi-random sequence
    timestep: float | None = None  # validation: use this noise level (1 is pure noise) and no augmentation
    most_seconds: float | None = None  # with `level`: a shorter clip than the settings give, for a quick check

    def generator(self) -> torch.Generator:
        """On the CPU, so that every device sees the same numbers."""
        return torch.Generator().manual_seed(self.seed)
