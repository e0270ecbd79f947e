"""Which UNet a run trains: a checkpoint's, a pretrained pipeline's, or a new one sized to the canvas."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from diffusers import DDPMScheduler

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.canvas import Canvas, canvas_for, saved_canvas
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings.ddpm import DdpmSettings, unet_folder

from .load import Config, read_schedule, schedule_file, unet_config

# Of `channels`, by level. Equal from the fourth on, so that a deep UNet can lose levels and keep all else.
_WIDTHS = (1, 2, 2, 4, 4, 4)


@dataclass(frozen=True)
class Layout:
    config: Config
    canvas: Canvas
    schedule: DDPMScheduler


def continued_checkpoint(settings: DdpmSettings) -> Path | None:
    """A checkpoint of the training that this run carries on. It may be another trainer's, of any shape."""
    for folder in filter(None, (settings.out, settings.resume_from)):
        for checkpoint in (*reversed(RunFolder(folder).checkpoints()), folder):
            if (checkpoint / "optimizer.bin").is_file() and saved_canvas(checkpoint / "unet"):
                return checkpoint
    return None


def choose_layout(settings: DdpmSettings, items: Sequence[Item], pretrained: Path | None) -> Layout:
    checkpoint = continued_checkpoint(settings)
    source = checkpoint or pretrained
    own = saved_canvas(unet_folder(source)) if source else None
    canvas = _canvas(settings, items, own)
    if checkpoint and own and canvas != own:
        if settings.aspect != "auto":  # a median may move when pictures are added, and the run's canvas stays
            raise SettingsError(
                f"{checkpoint} was trained on a canvas of {own}, not {canvas}; fine-tune its pipeline instead.",
                "resume_from",
            )
        canvas = own
    config = _within(unet_config(source), canvas.most_levels) if source else _new_config(settings, canvas)
    config["sample_size"] = canvas.width if canvas.width == canvas.height else [canvas.height, canvas.width]
    scheduled = checkpoint if checkpoint and schedule_file(checkpoint).is_file() else pretrained
    schedule = read_schedule(scheduled) if scheduled else DDPMScheduler(beta_schedule=settings.beta_schedule)
    return Layout(config, canvas, schedule)


def _canvas(settings: DdpmSettings, items: Sequence[Item], own: Canvas | None) -> Canvas:
    if settings.width and settings.height:
        return Canvas(settings.width, settings.height)
    if own and not (settings.resolution or settings.aspect):
        return own
    return canvas_for(settings.resolution or (max(own) if own else 64), settings.aspect or "1:1", items)


def _new_config(settings: DdpmSettings, canvas: Canvas) -> Config:
    """After Ho et al. (2020): two residual blocks a level, and attention at the last level but one."""
    levels = settings.levels or canvas.levels
    if levels > canvas.most_levels:
        raise SettingsError(
            f"A canvas of {canvas} allows {canvas.most_levels} levels at most; lower " + setting("levels") + ".",
            "levels",
        )
    kinds = ["Attn" if level == levels - 2 and level >= 2 else "" for level in range(levels)]
    return {
        "block_out_channels": [settings.channels * width for width in _WIDTHS[:levels]],
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "attention_head_dim": settings.channels,
        # A group of one channel would normalise the timestep's embedding away.
        "norm_num_groups": next(n for n in (32, 16, 8, 4) if settings.channels % (2 * n) == 0),
    }


def _within(config: Config, levels: int) -> Config:
    """Without the innermost levels that a canvas can't be halved for, so that stock diffusers can sample it."""
    return config | {
        "block_out_channels": config["block_out_channels"][:levels],
        "down_block_types": config["down_block_types"][:levels],
        "up_block_types": config["up_block_types"][-levels:],
    }
