"""Working out once what no step of a sampler changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_known: ContextVar[dict[tuple[object, ...], tuple[Any, Any]] | None] = ContextVar("known", default=None)


@contextmanager
def sampling() -> Iterator[None]:
    """Within this there are no gradients, and no weight, strength or condition may be changed in place."""
    token = _known.set({})
    try:
        with torch.no_grad():
            yield
    finally:
        _known.reset(token)


def once(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`. While `sampling`, it is called once for the very same objects."""
    known = _known.get()
    if known is None:
        return function(*arguments)
    key = (function, *map(id, arguments))
    if key not in known:
        known[key] = function(*arguments), arguments  # which are held, so that no other object gets their ids
    return known[key][0]
