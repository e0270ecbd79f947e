"""Fitting a run into memory and onto the disk, or refusing it with figures."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub.constants import HF_HUB_CACHE

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import given, setting
from woodshed_schemas.settings import Settings, SongSettings

from ..families.assignment import Assignment
from ..families.base import Family
from ..families.costs import Costs, Needs
from ..optim import optimizers
from ..runtime.hardware import CPU, Hardware
from ..runtime.watch import Watch
from .from_settings import optimizer_recipe

GIB = 2**30
LIBRARIES = int(0.45 * GIB)  # torch, diffusers and their working memory; about the same as a CUDA context
_SLACK = 1.065  # holes in the heap and the matrix library's buffers, as measured at true size
_MARGIN = 1.03  # the estimate's own error must not carry a run over its budget


@dataclass(frozen=True)
class Fit:
    needs: Needs
    checkpointed: int  # blocks
    peak: int
    budget: int
    checkpoint: int  # bytes of one, with a part-done step's gradients

    @property
    def has_room(self) -> bool:
        return self.peak * _MARGIN <= self.budget


def peak(needs: Needs, checkpointed: int, per_parameter: float, *, previews: bool, shards: int = 1) -> int:
    held = needs.weights / shards + needs.trainable * per_parameter
    activations = (needs.blocks - checkpointed) * needs.kept_block + checkpointed * needs.checkpointed_block
    if checkpointed == needs.blocks > 0:  # one is always whole, while its own backward pass runs
        activations += needs.kept_block
    training = held + max(activations + needs.scratch, needs.preview if previews else 0)
    return int(LIBRARIES + max(needs.encode, _SLACK * training))


class Devices(NamedTuple):
    ranks: int = 1  # in the run
    here: int = 1  # that share this machine's memory


ONE_DEVICE = Devices()


def _free_memory(hardware: Hardware, devices: Devices) -> int:
    return hardware.free_memory() // (1 if hardware.is_card else devices.here)


def tightest(costs: Costs[Any, Any], devices: Devices = ONE_DEVICE) -> Fit:
    """The fewest recomputed blocks that fit the budget, else the lowest peak there is."""
    settings: Settings = costs.settings
    needs = costs.needs()
    per_parameter = 8 + optimizers.state_bytes(optimizer_recipe(settings))
    budget = int(settings.memory * GIB) if settings.memory else _free_memory(costs.hardware, devices)
    shards = devices.ranks if settings.strategy == "fsdp" else 1
    checkpoint = int(needs.saved + needs.trainable * (per_parameter - 4))
    peaks = [
        peak(needs, count, per_parameter, previews=settings.preview_every != 0, shards=shards)
        for count in range(needs.blocks + 1)
    ]
    fits = [Fit(needs, count, height, budget, checkpoint) for count, height in enumerate(peaks)]
    return next((each for each in fits if each.has_room), min(fits, key=lambda each: each.peak))


def with_wider_blocks(fitted: Fit, count: int, kept_block: int) -> Fit:
    """Recompute as many more blocks as it takes for `count` of them to keep `kept_block` bytes each."""
    needs = fitted.needs
    excess = fitted.peak + _SLACK * count * (kept_block - needs.kept_block) - fitted.budget / _MARGIN
    more = math.ceil(max(0, excess) / (_SLACK * (needs.kept_block - needs.checkpointed_block)))
    return replace(fitted, checkpointed=min(needs.blocks, fitted.checkpointed + more))


def fit(
    family: Family[Any, Any, Any], assignment: Assignment[Any, Any], watch: Watch, devices: Devices = ONE_DEVICE
) -> Fit:
    """Recompute as few blocks as the budget allows, or refuse the run with settings that would fit."""
    settings: Settings = assignment.settings
    hardware = assignment.hardware

    def peak_with(changes: dict[str, Any]) -> int:
        return tightest(family.costs(assignment.having(changes)), devices).peak

    def fits_on_cpu() -> bool:
        return tightest(family.costs(replace(assignment, hardware=CPU)), devices).has_room

    fitted = tightest(family.costs(assignment), devices)
    lowest = fitted.peak
    budget = fitted.budget
    if lowest > budget:
        on_gpu = hardware.device.type != "cpu"
        owner = hardware.device if on_gpu else "this machine"
        limit = "the memory budget is" if settings.memory else f"{owner} has free only"
        smaller = _smaller(settings, lambda changes: peak_with(changes) <= budget)
        cpu_would_do = on_gpu and fits_on_cpu()
        retry = {} if "rank" in smaller else smaller  # a run that has begun can't change its rank
        if settings.memory and lowest * _MARGIN <= _free_memory(hardware, devices):
            retry = {"memory": math.ceil(10 * lowest * _MARGIN / GIB) / 10}
        elif cpu_would_do and not retry:
            retry = {"device": "cpu"}
        message = f"This run needs {size(lowest)} at least and {limit} {size(budget)}; "
        if smaller:
            message += "it would fit with " + given(smaller) + "."
        else:
            message += f"no settings fit that, so allow {size(lowest * _MARGIN)} of memory or choose a smaller model."
        if cpu_would_do:
            message += " It fits as it is with " + setting("device", "cpu") + ", which is far slower."
        raise SettingsError(message, "memory", retry)
    free = _free_memory(hardware, devices)
    if settings.memory and lowest > free:
        watch.warn(f"This run may use {size(lowest)} and only {size(free)} is free; lower the memory budget.")
    return fitted


def _smaller(settings: Settings, fits: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
    """Settings that would fit, halving in turn what costs the least to give up."""
    floors = {"batch_size": 1, "resolution": 64}
    start = settings.model_dump()
    if isinstance(settings, SongSettings):
        floors = {"batch_size": 1, "sung_clip_seconds": 0, "clip_seconds": 10, "rank": 8}
        start["clip_seconds"] = settings.window_seconds(sung=False)
    for last_resort in ({}, {"preview_every": 0}):
        changes: dict[str, Any] = dict(last_resort)
        if changes and fits(changes):
            return changes
        for name, floor in floors.items():
            unit = 8 if name == "resolution" else 1  # a canvas's side is a multiple of 8
            value = start.get(name) or 0
            while value > floor:
                value = changes[name] = max(floor, int(value) // (2 * unit) * unit)
                if fits(changes):
                    return changes
    return {}


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def free_space(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def run_bytes(settings: Settings, fitted: Fit) -> int:
    """The checkpoints kept and the one being written, adapter/, best/ and the copy of best/ that a checkpoint knows."""
    return (settings.keep_checkpoints + 1) * fitted.checkpoint + 3 * 4 * fitted.needs.trainable


def kept_bytes(settings: Settings, fitted: Fit, previews: int) -> int:
    """The adapters of previewed steps. No run is refused for them, since they give way when the disk is short."""
    return int(min(settings.kept_disk * GIB, max(0, previews - 1) * 4 * fitted.needs.trainable))


def require_one_save(run: Path, fitted: Fit, last: Path) -> None:
    """On a disk that is still full, a resume would do its steps again only to lose them again."""
    if fitted.checkpoint > (free := free_space(run)):
        raise SettingsError(
            f"A checkpoint takes {size(fitted.checkpoint)} and the disk of {run} has {size(free)} free; "
            f"make room and try again, as {last.name} still stands.",
            "out",
        )


def require_disk(settings: Settings, fitted: Fit, cache: Path) -> None:
    """Refuse a run that would fill a disk. Whatever shares a disk is counted together."""
    wants = [
        ("out", settings.out or Path.cwd(), run_bytes(settings, fitted)),
        ("cache", cache, fitted.needs.cache),
        ("model", Path(HF_HUB_CACHE), fitted.needs.download),
    ]
    for argument, path, own in wants:
        needed = sum(
            count for _, other, count in wants if _existing(other).stat().st_dev == _existing(path).stat().st_dev
        )
        if own and needed > (free := free_space(path)):
            raise SettingsError(
                f"This run will take {size(needed)} on the disk of {path}, which has {size(free)} free; "
                "make room, lower " + setting("keep_checkpoints") + " or choose another disk.",
                argument,
            )
