"""One folder per kind of model. Each holds a `family.py` whose `FAMILY` fills the seam in `base.py`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import Family


def family_class(name: str) -> "type[Family[Any]]":
    """Imported on demand, because each brings seconds' worth of libraries with it."""
    return importlib.import_module(f"{__name__}.{name}.family").FAMILY
