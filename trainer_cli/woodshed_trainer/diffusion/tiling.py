"""Running an autoencoder over a signal of any length, in bounded memory. Time is the last axis."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor


def tiled(
    code: Callable[[Tensor], Tensor],
    blocks: Iterable[Tensor],
    *,
    size: int,
    margin: int,
    per_frame: tuple[int, int],
    whole_tiles: bool = False,
) -> Iterator[Tensor]:
    """Apply `code` to overlapping tiles of the joined `blocks`, and yield the result in consecutive pieces.

    A tile is `size` frames, of which `margin` are dropped at each edge that faces another tile. A frame
    is `per_frame[0]` long going in and `per_frame[1]` coming out. The last tile is as short as it can be;
    with `whole_tiles` it instead reaches back to be full size, and the signal must end on a frame.
    """
    frame_in, frame_out = per_frame
    hop = size - 2 * margin
    source = iter(blocks)
    held = torch.empty(0)
    first = 0
    while True:
        # Looking a whole hop ahead tells where the next tile starts, and so where this one must end.
        parts = [held] if held.numel() else []
        length = held.shape[-1]
        while length < (size + hop) * frame_in and (block := next(source, None)) is not None:
            parts.append(block)
            length += block.shape[-1]
        if not length:
            return
        held = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        coded = code(held[..., : size * frame_in])
        if length <= size * frame_in:
            yield coded[..., first * frame_out :]
            return
        step = min(hop, -(-length // frame_in) - size) if whole_tiles else hop
        yield coded[..., first * frame_out : (step + margin) * frame_out]
        held = held[..., step * frame_in :]
        first = margin
