"""Carrying a finished run on with the songs that it held out."""

import os
from itertools import chain, count
from pathlib import Path
from typing import Any

from ..protocol.report import Finish
from .folder import RunFolder


def finishing_changes(run: Path, finish: Finish) -> dict[str, Any]:
    """What to resume `run` with. The new run lies beside it."""
    suffixes = chain(["all"], (f"all-{number}" for number in count(2)))
    places = (run.with_name(f"{run.name}-{suffix}") for suffix in suffixes)
    changes = {
        "out": next(place for place in places if not os.path.lexists(place)),
        "holdout": 0,
        "steps": finish.steps,
    }
    if finish.from_best:
        changes["init_adapter"] = RunFolder(run).best
    return changes
