"""What `doctor` finds. Versions are read here, so that they show even when the trainer can't start."""

import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, Unpack

from woodshed_schemas.display.private import redacted, redactor
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.events import Event
from woodshed_schemas.messages import Wording, in_python, setting, worded
from woodshed_schemas.protocol.requests import Checkup, CheckupRequest, Finding
from woodshed_schemas.runs.resolve import HubFiles, detect_family
from woodshed_schemas.scratch import temporary_folder
from woodshed_schemas.settings import validated

from .commands import CommandStopped, OnEvent, TrainerDied, ask, hub_lister
from .keywords import DoctorKeywords, Place
from .launch import checked_path
from .options import Cancel, check_callback

Question = Callable[..., Checkup]

_REINSTALL = "Run `python bootstrap.py doctor` in a fresh checkout, or `pip install .` in this one."
_MEND_TRAINER = "In a checkout, `python bootstrap.py doctor` installs all that the trainer needs."
_HOST_EXTRAS = {"mcp": "`woodshed mcp`"}
_TRAINER_EXTRAS = {"tensorboard": "--loggers tensorboard", "wandb": "--loggers wandb"}


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _versions(python: Place | None) -> Iterator[Finding]:
    yield Finding(topic="System", text=f"{platform.platform()}, Python {platform.python_version()} ({sys.executable})")
    if not version("woodshed"):
        yield Finding(topic="Versions", text="Woodshed is not installed", level="lack", remedy=_REINSTALL)
        return
    lines = [line for line in metadata.requires("woodshed") or () if "extra ==" not in line]
    found = {name: version(name) for name in ("woodshed", *(re.split(r"[^\w.-]", line)[0] for line in lines))}
    yield Finding(topic="Versions", text=", ".join(f"{name} {number}" for name, number in found.items() if number))
    missing = [name for name, number in found.items() if not number]
    if missing:
        # They may all be in the interpreter that `python` names, so the trainer's own start decides what is fatal.
        yield Finding(topic="Versions", text=f"not installed: {', '.join(missing)}", level="lack", remedy=_REINSTALL)
    # What is installed here says nothing of another interpreter's loggers.
    extras = _HOST_EXTRAS if python else _HOST_EXTRAS | _TRAINER_EXTRAS
    for name, use in extras.items():
        number = version(name)
        if number:
            yield Finding(topic="Extras", text=f"{name} {number}")
        else:
            remedy = f"For {use}, run `pip install {name}`."
            yield Finding(topic="Extras", text=f"{name} is not installed", level="lack", remedy=remedy)


def doctor(
    model: Place | None = None,
    *,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **arithmetic: Unpack[DoctorKeywords],
) -> Checkup:
    """What this machine lacks, and with `model` how a small run of that goes. Paths and the user's name are masked."""
    return examine(model, python, arithmetic, on_event=check_callback(on_event), cancel=cancel)


def examine(
    model: Place | None,
    python: Place | None,
    arithmetic: Mapping[str, Any],
    *,
    on_event: OnEvent,
    cancel: Cancel = None,
    wording: Wording = in_python,
) -> Checkup:
    """`doctor`, with its messages in a wording. Masking leaves plain text, so that has to come first."""
    given = {name: value for name, value in arithmetic.items() if value is not None}
    if model is None and given:
        name = min(given)
        problem = setting(name) + " says how a model is tried; name one with " + setting("model") + ", or leave it out."
        raise SettingsError(problem, name)
    model = None if model is None else checked_path(model, "model")
    # All of it is made to be pasted into a bug report.
    redact = redactor(model, None if python is None else checked_path(python, "python"))

    def show(event: Event) -> None:
        if on_event:
            on_event(redacted(worded(event, wording), redact))  # what is copied from a terminal holds the progress too

    question = partial(ask, "doctor", answer=Checkup, python=python, on_event=show, cancel=cancel)
    try:
        if model is None:
            checkup = _machine(question)
        else:
            checkup = _machine_and_model(question, {"model": model, **given}, hub_lister(python, cancel))
    except SettingsError as error:
        raise SettingsError(redact(worded(str(error), wording)), error.argument) from None
    except CommandStopped:
        raise
    except (WoodshedError, OSError) as error:
        raise WoodshedError(redact(worded(str(error), wording))) from None
    checkup.findings[:0] = _versions(python)
    return redacted(worded(checkup, wording), redact)


def _machine(question: Question) -> Checkup:
    try:
        return question({})
    except CommandStopped:
        raise
    except WoodshedError as error:
        return Checkup(findings=[_trainer_problem(error, _MEND_TRAINER)])


def _machine_and_model(question: Question, given: dict[str, str], hub_files: HubFiles) -> Checkup:
    # The host owns the folder, so that it can read how far a killed trainer came.
    with temporary_folder() as folder:
        request = validated(CheckupRequest, {**given, "family": "", "folder": folder})
        family, model = detect_family(request.model, hub_files)
        env = {"TORCHINDUCTOR_CACHE_DIR": str(folder)}  # torch makes this folder even when it compiles nothing
        try:
            return question(request.model_dump() | {"family": family, "model": model}, env=env, scratch=folder)
        except (SettingsError, CommandStopped):
            raise
        except WoodshedError as error:
            return _cut_short(request.so_far, error)


def _cut_short(so_far: Path, error: WoodshedError) -> Checkup:
    if not so_far.exists():
        return Checkup(findings=[_trainer_problem(error, _MEND_TRAINER)])
    checkup = Checkup.model_validate_json(so_far.read_bytes())
    checkup.findings.append(_trainer_problem(error, "Close other programs and try again, or choose a smaller model."))
    assert checkup.model
    checkup.model.verdict = "The trainer died in the check that follows these, so training would too."
    return checkup


def _trainer_problem(error: WoodshedError, remedy: str) -> Finding:
    cause = error.problem if isinstance(error, TrainerDied) else str(error)
    return Finding(topic="Trainer", text=cause, level="problem", remedy=remedy)
