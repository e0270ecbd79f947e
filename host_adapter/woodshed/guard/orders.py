"""Orders to a guard: empty files in the run folder, each removed once it has been carried out.

Files work from any process that may write to the run, on every system, and hold no descriptor open.
"""

import os
import time
import uuid
from pathlib import Path
from typing import get_args

from woodshed_schemas.files import remove_file

from .machine import Order

_PREFIX = ".order-"


def place(run: Path, guard_pid: int, order: Order) -> Path:
    path = run / f"{_PREFIX}{guard_pid}-{time.time_ns()}-{uuid.uuid4().hex[:8]}-{order}"
    path.touch(exist_ok=False)
    return path


def addressed_here(names: list[str]) -> list[tuple[str, Order]]:
    """The orders for this guard among a run folder's names, oldest first."""
    mine = sorted(name for name in names if name.startswith(f"{_PREFIX}{os.getpid()}-"))
    return [(name, order) for name in mine for order in get_args(Order) if name.endswith(f"-{order}")]


def clear(run: Path) -> None:
    for path in run.glob(f"{_PREFIX}*"):
        remove_file(path)
