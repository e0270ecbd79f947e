"""Making cheap activations again in the backward pass, while the results of products and attention are kept.

This is selective recomputation (Korthikanti et al., 2022). torch's own refuses an adapter that adds in place.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Call = Callable[..., Tensor]  # of a function and its inputs


def plain_call(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    return function(*inputs)


@contextmanager
def remaking() -> Iterator[Call]:
    """Yields a call whose result autograd does not keep: it keeps the inputs, and calls the function again.

    The function must draw no random numbers. Within `recomputed`, whose hooks this would replace, use `plain_call`.
    """
    makers = WeakIdKeyDictionary()

    def call(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
        result = function(*inputs)
        device = result.device.type
        autocast = torch.autocast(device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))

        def make() -> Tensor:
            with autocast:
                return function(*inputs)

        makers[result] = make
        return result

    def pack(tensor: Tensor) -> Callable[[], Tensor]:
        make = makers.get(tensor if tensor._base is None else tensor._base)
        if make is None:
            kept = tensor.detach()  # the tensor itself may refer to the node that saves it, and would never be freed
            return lambda: kept
        view = tensor.shape, tensor.stride(), tensor.storage_offset()
        return lambda: make().as_strided(*view)

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda unpack: unpack()):
        yield call
