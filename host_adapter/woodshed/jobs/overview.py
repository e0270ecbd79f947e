"""Finding runs and adapters on disk, and saying how each stands. The command line and the tools share it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import woodshed
from woodshed_schemas.run import RunFolder

from .result import newest_checkpoint

RUN_DEPTH = 6  # how far below a folder runs are looked for


def _folders(top: Path) -> Iterator[tuple[Path, bool]]:
    """Each visible folder, and whether it is a run. A run's insides and links to folders are passed over."""
    for parent, inner, names in os.walk(top):
        folder = Path(parent)
        is_run = "settings.json" in names and "format_version" in _read(RunFolder(folder).settings_file)
        deepest = is_run or len(folder.relative_to(top).parts) >= RUN_DEPTH
        inner[:] = [] if deepest else sorted(name for name in inner if not name.startswith("."))
        yield folder, is_run


def find_runs(top: Path) -> list[Path]:
    return [folder for folder, is_run in _folders(top) if is_run]


def find_adapters(top: Path) -> list[dict[str, Any]]:
    """Those of runs, and those that were exported or came from elsewhere."""
    places = (
        place
        for folder, is_run in _folders(top)
        for place in ((RunFolder(folder).adapter, RunFolder(folder).best) if is_run else (folder,))
    )
    return [_adapter(place) for place in places if os.path.isfile(place / "adapter_model.safetensors")]


def _adapter(folder: Path) -> dict[str, Any]:
    config = _read(folder / "adapter_config.json")
    return {
        "path": str(folder),
        "rank": config.get("r", config.get("rank")),
        "bytes": (folder / "adapter_model.safetensors").stat().st_size,
    }


def describe(path: Path) -> dict[str, Any]:
    """A run's true status, with the files and the verdict that it has so far."""
    run = RunFolder(path)
    status = woodshed.status(path)
    checkpoint = newest_checkpoint(run, status.error)
    files = {"adapter": run.adapter, "best": run.best, "report": run.report_html}
    report = _read(run.report_json) if status.state == "done" else {}
    return {
        **status.model_dump(),
        **{name: str(place) if place.exists() else None for name, place in files.items()},
        "checkpoint": str(checkpoint) if checkpoint else None,
        "verdict": report.get("verdict"),
        "message": report.get("message"),
    }


def _read(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError, RecursionError):
        return {}
