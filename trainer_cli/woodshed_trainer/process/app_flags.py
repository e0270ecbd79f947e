"""The assistant app's flags, as settings. Their spellings appear nowhere else."""

import argparse
import math
import os
from pathlib import Path
from typing import Any

from woodshed_schemas.display.flags import Parser
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import check_unused
from woodshed_schemas.protocol.canvas import Canvas, picture_files, saved_canvas
from woodshed_schemas.runs import bridge
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.settings import Settings

from ..runtime.watch import Watch
from .commands import hub_files

_RENAMED = {
    "train_data_dir": "data",
    "output_dir": "out",
    "model_name": "title",
    "resize_mode": "resize_mode",
    "train_batch_size": "batch_size",
    "num_epochs": "epochs",
    "learning_rate": "lr",
    "gradient_accumulation_steps": "accumulate",
    "tf32": "tf32",
    "ddpm_beta_schedule": "beta_schedule",
    "training_intensity": "training_intensity",
    "save_images_epochs": "preview_every_epochs",
    "preview_num_inference_steps": "preview_steps",
    "save_model_epochs": "export_every_epochs",
    "checkpoints_total_limit": "keep_checkpoints",
    "resume_completed_epochs": "completed_epochs",
}


def _parser() -> Parser:
    parser = Parser(prog="train.py")
    parser.register("action", None, argparse._StoreAction)  # the app counts on argparse, where the last value wins
    for flag, setting in _RENAMED.items():
        parser.add_argument(f"--{flag}", dest=setting, required=setting in ("data", "out"))
    for flag in ("resolution_width", "resolution_height", "dataloader_num_workers", "checkpointing_steps"):
        parser.add_argument(f"--{flag}", type=int)
    parser.add_argument("--resolution", type=int, default=64)
    parser.add_argument("--mixed_precision", choices=["fp16", "bf16", "no"], default="no")
    parser.add_argument("--stop_signal_file", type=Path)
    parser.add_argument("--resume_from_checkpoint")
    parser.add_argument("--pretrained_model_path")
    parser.add_argument("--gui_progress", action="store_true")
    # These three ask for what is always done.
    parser.add_argument("--pin_memory", choices=["true", "false"], type=str.lower)
    parser.add_argument("--preview_sampler", choices=["DDIM"], type=str.upper)
    parser.add_argument("--keep_latest_resume_checkpoint", action="store_true")
    return parser


def translate(argv: list[str], watch: Watch) -> tuple[Settings, Path | None, bool]:
    """The settings, the stop file, and whether the app wants events."""
    flags = _parser().parse_args(argv)
    out = Path(flags.out).absolute()
    stop_file = flags.stop_signal_file and flags.stop_signal_file.absolute()
    checkpoint = out / Path(flags.resume_from_checkpoint).name if flags.resume_from_checkpoint else None
    _check_folder(out, {checkpoint, stop_file})
    canvas = Canvas(flags.resolution_width or flags.resolution, flags.resolution_height or flags.resolution)
    pictures = len(picture_files(Path(flags.data)))

    values = {setting: getattr(flags, setting) for setting in _RENAMED.values()}
    values["resize_mode"] = values["resize_mode"] or "fit"
    values["precision"] = "fp32" if flags.mixed_precision == "no" else "mixed"
    values["workers"] = 1 if flags.dataloader_num_workers == 0 else flags.dataloader_num_workers
    if checkpoint:
        _check_checkpoint(checkpoint, canvas)
        values |= bridge.resuming(checkpoint, canvas)
    else:
        values |= bridge.starting(canvas, pictures, flags.pretrained_model_path)
    settings = resolve_settings(values, hub_files)
    return settings.model_copy(update=_intervals(flags, settings, pictures)), stop_file, flags.gui_progress


def _intervals(flags: argparse.Namespace, settings: Settings, pictures: int) -> dict[str, Any]:
    intervals: dict[str, Any] = {}
    if settings.epochs and (settings.preview_every_epochs or 0) > settings.epochs:
        intervals |= {"preview_every": 0, "preview_every_epochs": None}
    # The app counts batches and not updates, and by one epoch's worth it means the end of every epoch.
    batches = flags.checkpointing_steps or 0
    per_epoch = math.ceil(pictures / settings.batch_size)
    if batches >= per_epoch:
        intervals["save_every_epochs"] = round(batches / per_epoch)
    elif batches > 0:
        intervals["save_every"] = math.ceil(batches / settings.accumulate)
    return intervals


def _check_folder(out: Path, expected: set[Path | None]) -> None:
    """The app makes the folder, with logs/train/ and perhaps a checkpoint. Anything more is someone's work."""
    if os.path.lexists(out) and not out.is_dir():
        raise SettingsError(f"{out} is a file; choose another output folder.", "out")
    for path in sorted({*out.glob("*"), *out.glob("logs/*")} - expected):
        if not (path.is_dir() and path in (out / "logs", out / "logs" / "train")):
            check_unused(path, "choose another output folder")


def _check_checkpoint(checkpoint: Path, canvas: Canvas) -> None:
    if not (checkpoint.name.removeprefix("checkpoint-").isdecimal() and bridge.is_resumable(checkpoint)):
        raise SettingsError(f"{checkpoint} is not a whole checkpoint; choose another to resume from.", "resume_from")
    saved = saved_canvas(checkpoint / "unet")
    if saved != canvas:
        raise SettingsError(
            f"{checkpoint.name} has a canvas of {saved or 'unknown size'}, not {canvas}; "
            "give its pipeline as --pretrained_model_path instead.",
            "resume_from",
        )
