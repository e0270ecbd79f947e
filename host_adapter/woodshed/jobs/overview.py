"""Finding runs and adapters on disk, and saying how each stands. The command line and the tools share it."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import is_shortage, read_text
from woodshed_schemas.models.stable_audio import read_adapter_header
from woodshed_schemas.protocol.report import Report
from woodshed_schemas.protocol.text import Text
from woodshed_schemas.runs.folder import Overview, RunFolder
from woodshed_schemas.runs.kept_steps import kept_steps

from .keywords import Place
from .launch import checked_path
from .result import newest_checkpoint
from .standings import Standing, standings
from .status import Run, out_of_reach, run_folder
from .status import status as true_status
from .timeline import timeline_of

RUN_DEPTH = 6  # how far below a folder runs are looked for
Curve = list[tuple[int, float | None]]


class ListedRun(Overview, Standing):
    path: Path


class UnreadableRun(BaseModel):
    """One damaged run must not hide the others."""

    path: Path
    state: Literal["unreadable"] = "unreadable"
    error: Text


def status(run: Run) -> Overview:
    """The state of any run, from any process, with its verdict, kept steps and warnings.

    Raises SettingsError if `run` is not a run folder, and WoodshedError if its state can't be read just now.
    """
    folder = run_folder(run)
    try:
        return describe(folder.path)
    except OSError as error:
        raise out_of_reach(folder, error) from error


def runs(root: Place) -> list[ListedRun | UnreadableRun]:
    """Every run under a folder, by name, each with its `path`, its status, its gain and the settings that differ."""
    given = checked_path(root, "root")
    if not given.strip() or not os.path.isdir(given):
        raise SettingsError(f"{given!r} is not a folder; check the path.", "root")
    found = standings(find_runs(Path(os.path.abspath(given))))
    return [_listed(run, standing) for run, standing in found.items()]


def _listed(run: Path, standing: Standing) -> ListedRun | UnreadableRun:
    try:
        return ListedRun(**vars(status(run)), **vars(standing), path=run)
    except WoodshedError as error:
        return UnreadableRun(path=run, error=str(error))


def report(run: Run) -> Report:
    """The verdict so far and both curves, over all the run's starts. Before the first step the curves are empty."""
    folder = run_folder(run)
    now = true_status(folder)
    written = folder.read_report()
    if written is None and (now.state == "done" or os.path.lexists(folder.report_json)):
        raise WoodshedError(f"{folder.report_json} is missing or damaged; report.html may still give the verdict.")
    written = written or Report()
    # The file is written only now and then, and can't know that its run was since paused or killed.
    with timeline_of(folder) as timeline:
        training = _brought_up_to_date(written.training_loss, timeline.training)
        held_out = _brought_up_to_date(written.held_out_loss, timeline.held_out)
    return written.model_copy(update={"state": now.state, "training_loss": training, "held_out_loss": held_out})


def _brought_up_to_date(curve: Curve, reported: dict[int, float]) -> Curve:
    last = curve[-1][0] if curve else -1
    return [*curve, *sorted(point for point in reported.items() if point[0] > last)]


def is_run(folder: Path) -> bool:
    """Even with its settings.json damaged or gone, since it may be training all the same."""
    run = RunFolder(folder)
    if os.path.isfile(run.events_file) and any(map(os.path.isfile, (run.settings_file, run.status_file))):
        return True
    return "format_version" in (_read(run.settings_file) or {})


def _raise_shortage(error: OSError) -> None:
    if is_shortage(error):  # A live run must not be overlooked.
        raise error


def _folders(top: Path) -> Iterator[tuple[Path, bool]]:
    """Each visible folder, and whether it is a run. A run's insides and links to folders are passed over."""
    for parent, inner, _ in os.walk(top, onerror=_raise_shortage):
        folder = Path(parent)
        found = is_run(folder)
        deepest = found or len(folder.relative_to(top).parts) >= RUN_DEPTH
        inner[:] = [] if deepest else sorted(name for name in inner if not name.startswith("."))
        yield folder, found


def find_runs(top: Path) -> list[Path]:
    return [folder for folder, found in _folders(top) if found]


def find_adapters(top: Path) -> list[dict[str, Any]]:
    """Those of runs, and those that were exported or came from elsewhere."""
    places = (
        place
        for folder, found in _folders(top)
        for place in ((RunFolder(folder).adapter, RunFolder(folder).best) if found else (folder,))
    )
    return [_adapter(place) for place in places if os.path.isfile(place / "adapter_model.safetensors")]


def _adapter(folder: Path) -> dict[str, Any]:
    file = folder / "adapter_model.safetensors"
    return {"path": str(folder), "rank": _rank(file), "bytes": file.stat().st_size}


def _rank(file: Path) -> int | None:
    """PEFT keeps it beside the weights, and Stable Audio in their header."""
    config = _read(file.with_name("adapter_config.json"))
    if config:
        return config.get("r", config.get("rank"))
    with suppress(SettingsError):
        return read_adapter_header(file, "adapter").rank
    return None


def describe(path: Path, may_read: Callable[[Path], bool] = lambda path: True) -> Overview:
    run = RunFolder(path)
    status = true_status(path)
    checkpoint = newest_checkpoint(run, status.cause)
    files = {"adapter": run.adapter, "best": run.best, "report": run.report_html}
    damage = []
    model = None
    try:
        model = run.read_settings().model if may_read(run.settings_file) else None
    except SettingsError as error:
        damage.append(f"{run.settings_file} is damaged, so this run can't be started again: {error}")
    report = None
    if status.state == "done" and os.path.exists(run.report_json):
        report = run.read_report() if may_read(run.report_json) else None
        if report is None:
            damage.append(f"{run.report_json} is damaged or out of reach; report.html may still give the verdict.")
    fields = vars(status) | {name: str(place) for name, place in files.items() if os.path.exists(place)}
    fields["warnings"] = [*damage, *status.warnings]
    return Overview(
        **fields,
        checkpoint=str(checkpoint) if checkpoint else None,
        kept_steps=[kept.step for kept in kept_steps(run)] if may_read(run.report_json) else [],
        model=model,
        verdict=report.verdict if report else None,
        message=report.message if report else None,
        damage=damage,
    )


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return {**json.loads(read_text(path).removeprefix("\ufeff"))}
    except (ValueError, TypeError, RecursionError):
        return None
