"""The pictures in the cache, resized to the canvas."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.canvas import Canvas
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings.ddpm import ResizeMode

from ...data.pictures.viewing import BadPicture, on_canvas, read_picture
from ...storage.cache import Advance, Cache, Entry, Task, Tensors


@dataclass(frozen=True)
class Encodings:
    canvas: Canvas
    resize_mode: ResizeMode
    cache: Cache

    def entry(self, item: Item) -> Entry:
        entry = self.cache.entry("pictures", item.digest, self.canvas, self.resize_mode)
        return self.cache.of_item(item, entry, self.canvas, self.resize_mode)

    def encode(self, items: Sequence[Item]) -> None:
        self.cache.fill({Task(self.entry(item), item.name): item for item in items}, lambda: self._resize)

    def _resize(self, item: Item, advance: Advance) -> Tensors:
        try:
            image = read_picture(Path(item.path), at_least=2 * max(self.canvas)).image
        except BadPicture as error:
            raise WoodshedError(f"{item.name} changed after the scan, and now {error}; start again.") from None
        return {"picture": torch.from_numpy(np.array(on_canvas(image, self.canvas, self.resize_mode)))}

    def picture(self, item: Item) -> Tensor:
        """[3, height, width], within -1..1."""
        return self.entry(item).read("picture").permute(2, 0, 1) / 127.5 - 1
