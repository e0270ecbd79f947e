"""`train_music`: a music adapter, trained under an assistant app's context."""

from pathlib import Path
from typing import Any

import woodshed
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder
from woodshed_schemas.settings import SongSettings

from ...jobs.commands import Place
from ...jobs.result import Result
from .context import Context, bound, drive, run_job, tool_errors


def train_music(
    context: Context, data: Place, out: Place, *, name: str = "", resume_from: Place = "", **settings: Any
) -> dict[str, Any]:
    """Train on the songs in `data` and return the adapter as an asset. Other keywords are the flags' names.

    `resume_from` is an earlier run or its checkpoint, such as an adjustment hands back. It is carried on with its own
    settings and the changes given here: in place if `out` is that run, and otherwise in `out`.
    """
    values = {**settings, "data": data, "out": out}
    if resume_from:
        result = _resume(context, Path(resume_from), values)
    else:
        result = run_job(context, {"model": "acestep", **values})
    run = RunFolder(result.run)
    name = name.strip() or run.path.name
    context.progress(100, result.message or "Training is complete.")
    asset = {
        "kind": "adapter",
        "name": name,
        "path": str(result.adapter),
        "best": str(result.best or ""),
        "trainer": (stored := run.read_settings()).family,
        "dataset_path": str(stored.data),
        "checkpoint": str(result.checkpoint or ""),
        "epochs": result.completed_epochs,
    }
    outcome = {"verdict": result.verdict, "message": result.message, "report": str(result.report or "")}
    return {"output_folder": str(run.path), "model_name": name, "assets": [asset], **outcome}


def _resume(context: Context, source: Path, changes: dict[str, Any]) -> Result:
    run = RunFolder(source.parent if source.name.startswith("checkpoint-") else source)
    with tool_errors():
        if not isinstance(run.read_settings(), SongSettings):
            raise SettingsError(f"{run.path} is not a music run; resume it with train_ddpm.", "resume_from")
        if source != run.path and [source] != run.checkpoints()[-1:]:
            raise SettingsError(f"{source} is not the run's newest checkpoint; name {run.path} itself.", "resume_from")
        if woodshed.status(run).state not in FINAL_STATES:
            raise SettingsError(f"{run.path} is still going; stop it first.", "resume_from")
        job = woodshed.resume(run, **changes, python=bound().python, output_root=bound().output_root)
    return drive(context, job)
