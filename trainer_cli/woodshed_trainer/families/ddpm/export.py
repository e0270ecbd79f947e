"""The DDPMPipeline that a run leaves, and `woodshed export`."""

import json
import os
import shutil
from pathlib import Path

import diffusers
from diffusers import DDPMScheduler, UNet2DModel

from woodshed_schemas.files import new_file, new_folder
from woodshed_schemas.protocol.canvas import Canvas, saved_canvas
from woodshed_schemas.settings import DdpmSettings

from ..export_files import copy_without_paths, model_name
from ..exporting import Converted, Export
from ..readme import save_readme
from .load import INDEX

_README = """# {title}

A DDPM of {canvas} pictures, trained with Woodshed for {step} steps from {origin}. In this folder:

    woodshed sample --model . --out picture.png

Or with diffusers alone:

    from diffusers import DDPMPipeline
    DDPMPipeline.from_pretrained(".")().images[0].save("picture.png")
"""


def write_pipeline(folder: Path, unet: UNet2DModel, schedule: DDPMScheduler) -> None:
    unet.save_pretrained(folder / "unet", max_shard_size="1000GB")
    schedule.save_pretrained(folder / "scheduler")
    index = {
        "_class_name": "DDPMPipeline",
        "_diffusers_version": diffusers.__version__,
        "scheduler": ["diffusers", "DDPMScheduler"],
        "unet": ["diffusers", "UNet2DModel"],
    }
    (folder / INDEX).write_text(json.dumps(index, indent=2) + "\n", encoding="utf-8")


def publish(source: Path, run: Path) -> None:
    """Make `run` itself the pipeline in `source`. The index comes last, as it marks a whole pipeline."""
    for part in ("unet", "scheduler"):
        with new_folder(run / part) as scratch:
            for file in (source / part).iterdir():
                try:
                    os.link(file, scratch / file.name)
                except OSError:  # a file system without hard links
                    shutil.copyfile(file, scratch / file.name)
    with new_file(run / INDEX) as scratch:
        shutil.copyfile(source / INDEX, scratch)


def _copy_averaged(checkpoint: Path, folder: Path) -> None:
    """A checkpoint is a pipeline of the unaveraged weights, with their average beside them."""
    averaged = checkpoint / "unet_ema"
    shutil.copytree(averaged if averaged.is_dir() else checkpoint / "unet", folder / "unet")
    shutil.copytree(checkpoint / "scheduler", folder / "scheduler")
    shutil.copyfile(checkpoint / INDEX, folder / INDEX)


def write_readme(folder: Path, settings: DdpmSettings, canvas: Canvas, step: int) -> None:
    title = " ".join((settings.title or "Picture model").split())
    origin = "random weights" if settings.model in settings.short_names else model_name(settings.model)
    text = _README.format(title=title, canvas=canvas, step=step, origin=origin)
    save_readme(folder, [text.rstrip()])


def export_checkpoint(export: Export[DdpmSettings], folder: Path, step: int) -> None:
    _copy_averaged(export.source, folder)
    write_readme(folder, export.settings, saved_canvas(folder / "unet") or Canvas(64, 64), step)


def for_diffusers(export: Export[DdpmSettings]) -> Converted:
    def save(folder: Path) -> None:
        shutil.copytree(export.source, folder, copy_function=copy_without_paths, dirs_exist_ok=True)

    return Converted(save)
