"""Events name files by where the run lay when they were written. It may have been moved or copied since."""

import os
import re
from pathlib import Path
from typing import TypeVar

from woodshed_schemas.events import Event
from woodshed_schemas.run import RunFolder

E = TypeVar("E", bound=Event)

_PATH_FIELDS = ("path", "base_path", "preview_path", "adapter", "best", "checkpoint", "report")
_RUN_CONTENT = re.compile(r"adapter|best|previews|report\.html|checkpoint-\d+")


def path_in(run: RunFolder, recorded: str, origin: str | None) -> Path | None:
    """Where a recorded path lies in `run`, which was then at `origin`. None if it was never part of the run."""
    path = Path(os.path.normpath(Path(origin or run.path, recorded)))
    for folder in (Path(origin or run.path), run.path):
        if path.is_relative_to(folder):
            return run.path / path.relative_to(folder)
    # The script alone did not always record its folder, so there the names that a run holds must tell.
    starts = [index for index, part in enumerate(path.parts) if _RUN_CONTENT.fullmatch(part)]
    return run.path.joinpath(*path.parts[starts[-1] :]) if starts else None


def relocated(event: E, run: RunFolder, origin: str | None) -> E:
    if origin == str(run.path):
        return event
    recorded = {name: text for name in _PATH_FIELDS if isinstance(text := getattr(event, name, None), str) and text}
    moved = {name: str(path) for name, text in recorded.items() if (path := path_in(run, text, origin))}
    return event.model_copy(update=moved) if moved else event  # type: ignore[return-value]
