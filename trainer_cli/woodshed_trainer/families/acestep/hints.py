"""Training with a song's own hints as the context, as a plan's are when the planner is on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from woodshed_schemas.protocol.items import Item

from ...data.draw import Draw
from ...storage.cache import Advance, Entry, Task, Tensors
from .codes import FRAMES_PER_CODE, codes_digest, open_audio_tokenizer, open_detokenizer
from .encoding import Encodings


def is_hinted(draw: Draw, share: float, generator: torch.Generator) -> bool:
    """Held-out songs never are. With a share of 0 the generator is left alone, so a stored run keeps its draws."""
    return share > 0 and draw.timestep is None and bool(torch.rand((), generator=generator) < share)


def code_start(frame: int) -> int:
    """The first frame of that frame's code. A plan begins with a whole code, so a hinted window does too."""
    return frame - frame % FRAMES_PER_CODE


@dataclass(frozen=True)
class SongHints:
    """In the cache, and made from the latents that are there."""

    encodings: Encodings

    @cached_property
    def _digest(self) -> str:
        return codes_digest(self.encodings)

    def entry(self, item: Item) -> Entry:
        """It holds `hints`, [frames, channels]."""
        return self.encodings.cache.entry("acestep-hints", self.encodings.latents(item).path.stem, self._digest)

    def fill(self, items: Sequence[Item]) -> None:
        encodings = self.encodings

        def opener() -> Callable[[Item, Advance], Tensors]:
            tokenize = open_audio_tokenizer(encodings.layout, encodings.hardware)
            detokenize = open_detokenizer(encodings.layout, encodings.hardware)
            return lambda item, advance: {"hints": detokenize(tokenize(encodings.latents(item).read("mean")))}

        encodings.cache.fill({Task(self.entry(item), item.name, item.seconds or 1): item for item in items}, opener)
