"""`train_ddpm`: the assistant app's picture tool, as a translation onto `Job`."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.events import Event
from woodshed_schemas.protocol.canvas import canvas_for
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs import bridge
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import check_output
from woodshed_schemas.settings import DdpmSettings, validated

from ...jobs import commands
from .context import Context, Share, bound, run_job, tool_errors
from .ddpm_request import Request
from .ddpm_sources import checkpoint_in, pipeline_of
from .ddpm_stages import train_in_stages


def train_ddpm(
    context: Context,
    dataset_dir: str | os.PathLike[str],
    model_name: str,
    epochs: int,
    output_dir: str | os.PathLike[str],
    resume_from: str | os.PathLike[str] = "",
    resolution: int = 128,
    batch_size: int = 1,
    learning_rate: float = 1e-4,
    gradient_accumulation_steps: int = 1,
    dataloader_num_workers: int = 4,
    mixed_precision: str = "fp16",
    save_every: int = 10,
    preview_steps: int = 50,
    training_intensity: int = 100,
    preview_enabled: bool = True,
    preview_every: int = 5,
    preview_prompt: str = "",
    preview_seed: int = 123456789,
    completed_epochs: int = 0,
    training_aspect_ratio: str = "Dataset (Auto)",
    resize_mode: str = "fit",
    progressive_stages: Sequence[Mapping[str, int]] | None = None,
    progressive_auto_batch: bool = True,
) -> dict[str, Any]:
    """Train an unconditional picture model into the new folder `output_dir`, and return once it is verified.

    With `resume_from`, `epochs` are additional. Raises one of the three errors that `bind` names.
    """
    arguments = dict(locals())
    with tool_errors():
        request = validated(Request, {name: arguments[name] for name in Request.model_fields})
        root = bound().output_root
        out = check_output(_place("output_dir", output_dir, root or context.root), root)
        data = _place("dataset_dir", dataset_dir, context.root)
        source = _place("resume_from", resume_from, context.root) if resume_from else None
        items = _pictures(context, data, request)
        train = train_in_stages if request.progressive_stages else _train
        total = train(context, request, data, items, out, source)
        checkpoints = RunFolder(out).checkpoints()
        if not (DdpmSettings.holds_model(out) and checkpoints and bridge.is_resumable(checkpoints[-1])):
            raise WoodshedError(f"Training ended, but {out} lacks its pipeline or checkpoint; see its trainer.log.")

    name = request.model_name
    context.progress(100, f"{name} is trained.")
    asset = {"kind": "model", "name": name, "path": str(out), "trainer": "ddpm", "dataset_path": str(data)}
    stages = [stage.model_dump() for stage in request.progressive_stages or ()]
    return {
        "output_folder": str(out),
        "model_name": name,
        "assets": [asset | {"checkpoint": str(checkpoints[-1]), "epochs": total}],
    } | ({"progressive_stages": stages} if stages else {})


def _place(argument: str, path: object, base: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path).strip() or "\0" in str(path):
        raise SettingsError(f"The setting {argument} can't be {path!r}; name a folder.", argument)
    return Path(os.path.abspath(os.path.join(base, os.path.expanduser(path))))


def _pictures(context: Context, data: Path, request: Request) -> list[Item]:
    """The trainer's own scan, so that the count and the canvas are of the pictures that it will use."""

    def raise_if_cancelled(event: Event | None = None) -> None:
        if context.cancel_event.is_set():
            raise bound().cancelled("Training was cancelled before it began.")

    raise_if_cancelled()
    context.progress(1, "Checking the pictures")
    workers = request.running()["workers"]
    found = commands.inspect(data, model="ddpm", workers=workers, python=bound().python, on_event=raise_if_cancelled)
    if len(found.items) < 2:
        why = "".join(f" ({skipped.name}: {skipped.reason})" for skipped in found.skipped[:1])
        raise SettingsError(
            f"Training needs at least 2 usable images and {data} has {len(found.items)}{why}; add more."
        )
    return found.items


def _train(context: Context, request: Request, data: Path, items: list[Item], out: Path, source: Path | None) -> int:
    """Returns the epochs that the model has had on this canvas."""
    canvas = canvas_for(request.resolution, request.aspect, items)
    done = 0
    if source and (checkpoint := checkpoint_in(source, canvas)):
        done = request.completed_epochs or _completed_epochs(checkpoint, request, len(items))
        origin = bridge.resuming(checkpoint, canvas) | {"resume_from": checkpoint, "completed_epochs": done}
        context.log(f"Resuming from {checkpoint}, after {done} epochs.")
    else:
        origin = bridge.starting(canvas, len(items), source and pipeline_of(source, canvas))
        if source:
            context.log(f"No whole checkpoint has a canvas of {canvas}, so this is a fine-tune of {origin['model']}.")
    total = done + (request.epochs or (200 if len(items) <= 100 else 100))
    settings = request.training() | request.running() | origin | {"data": data, "out": out, "epochs": total}
    run_job(context, settings, Share(prompt=request.preview_prompt))
    return total


def _completed_epochs(checkpoint: Path, request: Request, pictures: int) -> int:
    progress = bridge.saved_state(checkpoint).get("progress")
    if progress:
        return progress["epoch"]
    # Another trainer's records only its step, so its batches are taken to have been like the present ones.
    steps_per_epoch = math.ceil(pictures / (request.batch_size * request.gradient_accumulation_steps))
    return int(checkpoint.name.removeprefix("checkpoint-")) // steps_per_epoch
