"""Progressive training: one job for each rising canvas, each starting from the weights of the one before."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import woodshed
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import new_output
from woodshed_schemas.protocol.canvas import Canvas, canvas_for
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs import bridge
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder
from woodshed_schemas.settings.ddpm import DdpmSettings, unet_folder

from .context import Context, Share, bound, drive, run_job
from .ddpm_request import Request
from .ddpm_sources import checkpoint_in, pipeline_of

_SUFFIX = ".progressive"
_LARGEST_BATCH = 64


def train_in_stages(
    context: Context, request: Request, data: Path, items: list[Item], out: Path, source: Path | None
) -> int:
    """Returns the epochs of all the stages. `out` appears only when the last is complete."""
    stages = request.progressive_stages or []
    canvases = [canvas_for(stage.resolution, request.aspect, items) for stage in stages]
    work = [stage.epochs * canvas.pixels for stage, canvas in zip(stages, canvases, strict=True)]
    total = sum(stage.epochs for stage in stages)
    first, origin = _beginning(context, source, canvases, len(items))
    # A stage's folder is named for all that it and the stages before it were made from, so a retry finds
    # exactly those that it would otherwise make again.
    made_from: list[object] = [[(item.name, item.digest) for item in items], _stamps(origin)]
    folder = out
    for index in range(first, len(stages)):
        canvas = canvases[index]
        settings = request.training() | {"epochs": stages[index].epochs}
        if request.progressive_auto_batch:
            settings["batch_size"] = min(_LARGEST_BATCH, request.batch_size * canvases[-1].pixels // canvas.pixels)
        settings |= origin if index == first else bridge.starting(canvas, len(items), folder)
        made_from.append({name: value for name, value in settings.items() if name != "model"})
        key = hashlib.sha256(json.dumps(made_from, sort_keys=True, default=str).encode()).hexdigest()[:10]
        folder = out.with_name(f".{out.name}{_SUFFIX}") / f"stage-{index + 1}-{canvas}-{key}"
        share = Share(
            start=sum(work[:index]) / sum(work),
            end=sum(work[: index + 1]) / sum(work),
            label=f"Stage {index + 1} of {len(stages)}: ",
            epochs_before=sum(stage.epochs for stage in stages[:index]),
            total_epochs=total,
            prompt=request.preview_prompt,
        )
        _complete(context, folder, settings | request.running() | {"data": data}, share)
    _deliver(folder, out)
    return total


def _beginning(
    context: Context, source: Path | None, canvases: list[Canvas], pictures: int
) -> tuple[int, dict[str, Any]]:
    """The first stage to train, and the settings that say what it starts from."""
    if source is None:  # as deep as the last canvas calls for, if every canvas allows it
        levels = min(canvases[-1].levels, *(canvas.most_levels for canvas in canvases))
        return 0, bridge.starting(canvases[0], pictures) | {"levels": levels}
    if any(parent.name.endswith(_SUFFIX) for parent in source.parents[:2]):  # handed back after an adjustment
        for index, canvas in enumerate(canvases):
            checkpoint = checkpoint_in(source, canvas)
            if checkpoint:
                context.log(f"Resuming stage {index + 1} from {checkpoint}.")
                return index, bridge.resuming(checkpoint, canvas) | {"resume_from": checkpoint}
    pipeline = pipeline_of(source, canvases[0])
    context.log(f"The first stage is a fine-tune of {pipeline}.")
    return 0, bridge.starting(canvases[0], pictures, pipeline)


def _stamps(origin: dict[str, Any]) -> list[object]:
    """Enough to tell that the weights to start from were replaced."""
    source = origin.get("resume_from", origin["model"])
    files = [] if source in DdpmSettings.short_names else unet_folder(Path(source)).glob("diffusion_pytorch_model*")
    return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]


def _complete(context: Context, folder: Path, settings: dict[str, Any], share: Share) -> None:
    run = RunFolder(folder)
    state = woodshed.status(folder).state if run.settings_file.is_file() else None
    whole = bool(run.checkpoints()) and (folder / "model_index.json").is_file()
    if state == "done" and whole:
        context.log(f"{share.label}skipped, as it is already finished with the same data and settings.")
        context.progress(share.percent(1), f"{share.label}already finished")
    elif state in (None, "done") or (state in FINAL_STATES and run.read_settings().data != settings["data"]):
        # Its files are incomplete, or the pictures have moved from where it would look for them.
        shutil.rmtree(folder, ignore_errors=True)
        context.log(f"{share.label}{settings['epochs']} epochs, in batches of {settings['batch_size']}.")
        run_job(context, settings | {"out": folder}, share)
    else:
        context.log(f"{share.label}carrying on from where it stopped.")
        drive(context, woodshed.resume(folder, python=bound().python), share)


def _deliver(last: Path, out: Path) -> None:
    def place(source: str, target: str) -> None:
        """Weights are never rewritten, so the two folders may share them."""
        try:
            (os.link if source.endswith((".safetensors", ".bin")) else shutil.copy2)(source, target)
        except OSError:  # a file system without hard links
            shutil.copy2(source, target)

    try:
        with new_output(out, folder=True) as scratch:
            shutil.copytree(last, scratch, copy_function=place, dirs_exist_ok=True)
    except OSError as error:
        raise WoodshedError(f"{out} could not be written ({error}); make room and retry, as {last} is kept.") from error
