"""What chaos trains: for each family, a miniature to download and a few files, with every phase of a real run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from loopback_hub import files_in
from PIL import Image

Material = tuple[dict[str, Any], dict[str, bytes]]  # its settings, and the files of the repository that they name

_COMMON = {
    **{"steps": 32, "accumulate": 3, "holdout": 1, "lr": 3e-3, "device": "cpu", "threads": 1},
    **{"save_every": 3, "validate_every": 4, "preview_every": 5, "preview_steps": 2},
}


def songs_job(folder: Path) -> dict[str, Any]:
    """Tunes longer than the window, so that crops are drawn; four train, so an epoch ends in a short step."""
    (songs := folder / "songs").mkdir()
    for number in range(5):
        notes = np.repeat(np.random.default_rng(number).uniform(150, 900, 6), 12_000)
        soundfile.write(songs / f"{number}.wav", 0.4 * np.sin(np.cumsum(notes) * 2 * np.pi / 48_000), 48_000)
        (songs / f"{number}.caption.txt").write_text(f"tune number {number}")
    for number in range(6):  # skipped as silent, but they give the scan a length that a fault can fall within
        soundfile.write(songs / f"silence-{number}.flac", np.zeros((48_000 * (120 + number), 2), np.int16), 48_000)
    sizes = {"rank": 8, "dropout": 0.1, "clip_seconds": 1, "preview_seconds": 1, "estimate": False}
    return {"data": songs, **_COMMON, **sizes}


def _acestep(folder: Path) -> Material:
    from woodshed_trainer.families.acestep.miniature import write_miniature

    return songs_job(folder), files_in(write_miniature(folder / "model").parent)


def _stable_audio(folder: Path) -> Material:
    from stable_audio_weights import write_miniature

    return songs_job(folder) | {"demo_cfg_scales": "2"}, files_in(write_miniature(folder / "model"))


def _planner(folder: Path) -> Material:
    reference = Path(__file__).parent.parent / "tests" / "reference" / "acestep" / "checkpoints"
    own = {"codes_model": reference / "acestep-v15-base", "preview_steps": None}
    return songs_job(folder) | own | {"clip_seconds": 2}, files_in(reference / "acestep-5Hz-lm-0.6B")


def _ddpm(folder: Path) -> Material:
    import torch
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    (pictures := folder / "pictures").mkdir()
    for number in range(9):
        patches = np.random.default_rng(number).integers(0, 256, (3, 3, 3), np.uint8)
        Image.fromarray(patches).resize((96, 96), Image.Resampling.BICUBIC).save(pictures / f"{number}.png")
    for number in range(6):  # skipped as cut short, but they give the scan a length that a fault can fall within
        Image.new("RGB", (4000, 4000 + number), "teal").save(cut := pictures / f"cut-{number}.png")
        cut.write_bytes(cut.read_bytes()[:-2000])
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = UNet2DModel(16, block_out_channels=(16, 16), layers_per_block=1, norm_num_groups=4, dropout=0.1, **blocks)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(folder / "model")
    return {"data": pictures, **_COMMON, "batch_size": 2, "flip": True, "workers": 1}, files_in(folder / "model")


JOBS: dict[str, Callable[[Path], Material]] = {
    "acestep": _acestep,
    "stable-audio": _stable_audio,
    "ddpm": _ddpm,
    "acestep-planner": _planner,
}
