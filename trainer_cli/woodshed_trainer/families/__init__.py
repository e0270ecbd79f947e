"""One folder per kind of model. Each holds a `family.py` whose `FAMILY` fills the seam in `base.py`."""

import gc
import importlib
from functools import cache
from typing import TYPE_CHECKING, Any

from ..runtime.importing import heavy_imports

if TYPE_CHECKING:
    from .base import Family


@cache
def family_named(name: str) -> "Family[Any, Any, Any]":
    """Imported on demand, because each brings seconds' worth of libraries with it."""
    with heavy_imports():
        module = importlib.import_module(f"{__name__}.{name}.family")
        gc.freeze()  # so that later collections pass over them too
    return module.FAMILY
