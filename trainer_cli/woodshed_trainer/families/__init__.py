"""One folder per kind of model. Each holds a `family.py` whose `FAMILY` fills the seam in `base.py`."""

import gc
import importlib
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import Family


@cache
def family_named(name: str) -> "Family[Any, Any, Any]":
    """Imported on demand, because each brings seconds' worth of libraries with it."""
    gc.disable()  # the libraries make many lasting objects, which every collection would search again
    try:
        return importlib.import_module(f"{__name__}.{name}.family").FAMILY
    finally:
        gc.freeze()
        gc.enable()
