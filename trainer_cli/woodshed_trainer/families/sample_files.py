"""The files of `woodshed sample`: the noise that it may start from, its undecoded result, and a result's tags."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from woodshed_schemas.display.printing import printable
from woodshed_schemas.errors import SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.files import new_output
from woodshed_schemas.protocol.requests import SampleRequest

from ..data.songs.audio import is_lossless, write_audio
from ..data.songs.reworking import Rework
from .export_files import model_name

_TAGGED = {"step", "bpm", "keyscale", "timesignature", "language", "seconds", "steps", "guidance", "shift", "dcw"}
_TAGGED |= {"planner_temperature", "planner_guidance", "repaint", "extend", "cover", "codes_strength"}
_TAGGED_PROMPT = 1500  # characters; with a longer comment, libsndfile can't open an AIFF


def _adapter_name(path: Path, *, of_run: bool) -> str:
    """A run's step goes by the run's name too: mine/best, or mine/kept/step-40."""
    if not of_run:
        return path.name
    folder = path.parent if path.is_file() else path
    return "/".join(folder.parts[-3:] if folder.parent.name == "kept" else folder.parts[-2:])


def tags_of(request: SampleRequest) -> dict[str, str]:
    """What made a sample, as JSON in its comment. A sample is passed around, so it names no folder of its maker's."""
    facts: dict[str, object] = {"prompt": request.prompt[:_TAGGED_PROMPT], "seed": request.seed, "adapter": None}
    for name, (path, step) in request.adapters.items():
        facts[name] = _adapter_name(path, of_run=step is not None)
        strength = name.replace("adapter", "strength")
        facts[strength] = getattr(request, strength)
    facts["model"] = model_name(request.model)
    if request.planner:
        facts["planner"] = model_name(request.planner)
        facts |= request.model_dump(include={"planner_temperature", "planner_guidance", "codes_strength"})
    if request.audio:
        facts["audio"] = request.audio.name
    facts |= request.model_dump(include=_TAGGED, exclude_defaults=True)
    tags = {"title": printable(request.prompt[:200]), "comment": json.dumps(facts, ensure_ascii=False)}
    return {name: text.encode(errors="backslashreplace").decode() for name, text in tags.items() if text}


def write_rework(request: SampleRequest, rework: Rework, made: np.ndarray, rate: int, offset: float = 0) -> None:
    """The recording with its new stretch, as `Rework.spliced` takes that. A lossy file has the model's `rate`."""
    joined = rework.spliced(made, rate, offset)
    if is_lossless(request.out):
        write_audio(request.out, joined, rework.rate, tags_of(request), replace=False, kept=rework.audio)
    else:
        write_audio(request.out, replace(rework, audio=joined).at_rate(rate), rate, tags_of(request), replace=False)


def read_noise(path: Path) -> Tensor:
    """Its shape is the family's to check."""
    try:
        noise = load_file(path)["noise"].float()
    except (OSError, SafetensorError, KeyError):
        raise SettingsError(
            f"{path} is not a safetensors file with a tensor `noise`; give one that is.", "noise"
        ) from None
    if not (noise.numel() and noise.isfinite().all()):
        raise SettingsError(f"The noise in {path} is empty or not finite; give finite values.", "noise")
    return noise


def write_latents(path: Path, latents: Tensor, codes: Tensor | None = None) -> None:
    """`codes` are those of the plan that was rendered, if there was one."""
    plan = {} if codes is None else {"codes": codes[None].contiguous()}
    try:
        with new_output(path) as scratch:
            save_file({"latents": latents.contiguous(), **plan}, scratch)
    except (OSError, SafetensorError) as error:
        raise WoodshedError(f"{path} can't be written {why_unwritten(error)}") from None
