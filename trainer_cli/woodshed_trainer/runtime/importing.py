"""Importing the large libraries, which is most of the wait before a command begins."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """They make many lasting objects, and searching those for garbage again and again takes a fifth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
