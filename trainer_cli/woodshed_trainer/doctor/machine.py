"""The part of `woodshed doctor` that only the trainer's own process can find out."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from woodshed_schemas.errors import write_cause
from woodshed_schemas.files import write_text
from woodshed_schemas.messages import action, setting
from woodshed_schemas.protocol.requests import Checkup, CheckupRequest, Finding
from woodshed_schemas.settings import FAMILIES, validated
from woodshed_schemas.userfiles.formats import SUFFIXES

from ..families import family_named
from ..runtime import hardware
from ..runtime.watch import Watch
from ..storage.cache_folder import cache_folder

_GIB = 2**30
_MEMORY_GIB = 6  # the budget that ACE-Step's 2B model is tuned to fit
_DISK_GIB = 10  # that model's download, its cache and a few checkpoints


def command(values: dict[str, Any], watch: Watch) -> Checkup:
    checks = (_devices, _memory, _disks, _decoders, _families)
    findings: list[Finding] = []
    for done, check in enumerate(checks):
        watch.phase("check", done, len(checks), check.__name__.lstrip("_"))
        watch.check()
        findings += check()
    checkup = Checkup(findings=findings)
    return _with_model(checkup, validated(CheckupRequest, values), watch) if values else checkup


def _with_model(checkup: Checkup, request: CheckupRequest, watch: Watch) -> Checkup:
    from .checkup import run_checks  # a missing library is among the findings of a plain checkup

    # Removed here too, in case the host has died.
    with tempfile.TemporaryDirectory(dir=request.folder, ignore_cleanup_errors=True) as scratch:
        for so_far in run_checks(request, Path(scratch), watch):
            checkup.model = so_far
            write_text(request.so_far, checkup.model_dump_json(), durable=False)
    return checkup


def _devices() -> Iterator[Finding]:
    for kind in hardware.CARDS:
        calls = torch.get_device_module(kind)
        for index in range(calls.device_count() if calls.is_available() else 0):
            card = calls.get_device_properties(index)
            yield Finding(topic="Device", text=f"{kind}:{index}, {card.name}, {card.total_memory / _GIB:.1f} GiB")
    chosen = hardware.choose()
    dtypes = "the precision that it measures to be fastest" if chosen.device.type == "cpu" else chosen.precision
    text = f"training runs on {chosen.device} in {dtypes}, with {hardware.usable_cores()} CPU cores"
    if chosen.device.type != "cpu":
        yield Finding(topic="Device", text=text)
        return
    no_gpu = (
        "With no GPU a music model takes hours; "
        + action("plan")
        + " says how many, and "
        + setting("hours")
        + " sets them."
    )
    yield Finding(topic="Device", text=text, level="lack", remedy=hardware.unused_gpu() or no_gpu)


def _enough(topic: str, free: int, wanted_gib: int, where: str, remedy: str) -> Finding:
    text = f"{free / _GIB:.1f} GiB free {where}"
    if free >= wanted_gib * _GIB:
        return Finding(topic=topic, text=text)
    return Finding(topic=topic, text=text, level="lack", remedy=f"ACE-Step wants about {wanted_gib} GiB; {remedy}.")


def _memory() -> Iterator[Finding]:
    chosen = hardware.choose()
    remedy = "close other programs, or ask `woodshed plan` what fits"
    yield _enough("Memory", chosen.free_memory(), _MEMORY_GIB, f"on {chosen.device}", remedy)


def _disks() -> Iterator[Finding]:
    from huggingface_hub.constants import HF_HUB_CACHE

    places = (("models", Path(HF_HUB_CACHE), "HF_HOME"), ("the cache", cache_folder(None), "WOODSHED_CACHE"))
    for what, folder, variable in places:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        where = f"for {what}, in {folder}"
        remedy = f"set {variable} to another folder"
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            text = f"nothing can be written {where} ({write_cause(error)})"
            yield Finding(topic="Disk", text=text, level="problem", remedy=f"Fix that, or {remedy}.")
        else:
            yield _enough("Disk", shutil.disk_usage(existing).free, _DISK_GIB, where, f"make room, or {remedy}")


def _audio_returns(path: Path) -> None:
    from ..data.songs.audio import read_blocks, write_audio

    write_audio(path, 0.5 * np.sin(np.arange(22_050) * 0.05), 44_100)
    if max(np.abs(block).max() for block in read_blocks(path, 48_000)) < 0.25:
        raise ValueError("a tone came back silent")


def _picture_returns(path: Path) -> None:
    from PIL import Image

    Image.new("RGB", (8, 8), "red").save(path)
    with Image.open(path) as picture:
        picture.load()


def _decoders() -> Iterator[Finding]:
    """Each format is written and read back, since a library that imports may still lack a codec."""
    trials = (("songs", _audio_returns, "soundfile av soxr"), ("pictures", _picture_returns, "pillow"))
    with tempfile.TemporaryDirectory() as scratch:
        for medium, trial, libraries in trials:
            working = []
            for suffix in SUFFIXES[medium]:
                try:
                    trial(Path(scratch, f"trial{suffix}"))
                    working.append(suffix[1:])
                except Exception as error:
                    yield _broken("Decoders", f"{suffix[1:]} can't be read", error, libraries)
            if working:
                yield Finding(topic="Decoders", text=" ".join(working))


def _families() -> Iterator[Finding]:
    working = []
    for name in FAMILIES:
        try:
            family_named(name)
            working.append(name)
        except Exception as error:
            yield _broken("Models", f"{name} can't be loaded", error, "diffusers transformers peft accelerate")
    if working:
        yield Finding(topic="Models", text=" ".join(working))


def _broken(topic: str, what: str, error: Exception, libraries: str) -> Finding:
    cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    remedy = f"Run `pip install --force-reinstall --no-deps {libraries}`, then install Woodshed again."
    return Finding(topic=topic, text=f"{what}: {cause}", level="problem", remedy=remedy)
