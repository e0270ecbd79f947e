"""`woodshed doctor`. Versions are read here, so that they show even when the trainer can't start."""

import platform
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path

from rich.text import Text

from woodshed_schemas.display.printing import printable
from woodshed_schemas.display.private import redacted, redactor
from woodshed_schemas.display.units import duration, size
from woodshed_schemas.errors import Exit, SettingsError, WoodshedError
from woodshed_schemas.events import Event
from woodshed_schemas.protocol.requests import Checkup, CheckupRequest, Finding, ModelCheckup
from woodshed_schemas.runs.resolve import detect_family
from woodshed_schemas.scratch import temporary_folder
from woodshed_schemas.settings import validated

from ..jobs.commands import CommandStopped, TrainerDied, ask, hub_files
from .progress import side_progress
from .screen import print_json, say, spoken, table

Question = Callable[..., Checkup]

_STYLES = {
    "ok": "green",
    "lack": "yellow",
    "warning": "yellow",
    "problem": "bold red",
    "failed": "bold red",
    "error": "bold red",
    "skipped": "dim",
}
_REINSTALL = "Run `python bootstrap.py doctor` in a fresh checkout, or `pip install .` in this one."
_EXTRAS = {"mcp": "`woodshed mcp`", "tensorboard": "--loggers tensorboard", "wandb": "--loggers wandb"}


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _versions() -> Iterator[Finding]:
    yield Finding(topic="System", text=f"{platform.platform()}, Python {platform.python_version()} ({sys.executable})")
    if not version("woodshed"):
        yield Finding(topic="Versions", text="Woodshed is not installed", level="lack", remedy=_REINSTALL)
        return
    lines = [line for line in metadata.requires("woodshed") or () if "extra ==" not in line]
    found = {name: version(name) for name in ("woodshed", *(re.split(r"[^\w.-]", line)[0] for line in lines))}
    yield Finding(topic="Versions", text=", ".join(f"{name} {number}" for name, number in found.items() if number))
    missing = [name for name, number in found.items() if not number]
    if missing:
        # They may all be in the interpreter that --python names, so the trainer's own start decides what is fatal.
        yield Finding(topic="Versions", text=f"not installed: {', '.join(missing)}", level="lack", remedy=_REINSTALL)
    for name, use in _EXTRAS.items():
        number = version(name)
        if number:
            yield Finding(topic="Extras", text=f"{name} {number}")
        else:
            remedy = f"For {use}, run `pip install {name}`."
            yield Finding(topic="Extras", text=f"{name} is not installed", level="lack", remedy=remedy)


def doctor(as_json: bool, python: str | None, model: str | None = None, **arithmetic: str) -> Exit:
    """`arithmetic` is the device and the precision, where they were given."""
    if model is None and arithmetic:
        flag = min(arithmetic)
        raise SettingsError(f"--{flag} says how a model is tried; name one with --model, or leave it out.", flag)
    redact = redactor(model, python)  # all that it prints is made to be pasted into a bug report
    try:
        with side_progress() as show:

            def on_event(event: Event) -> None:
                show(redacted(event, redact))  # what is copied from a terminal holds the progress too

            question = partial(ask, "doctor", answer=Checkup, python=python, on_event=on_event)
            if model is None:
                checkup = _machine(question)
            else:
                checkup = _machine_and_model(question, {"model": model, **arithmetic})
    except SettingsError as error:
        raise SettingsError(redact(spoken(str(error))), error.argument) from None
    except CommandStopped:
        raise
    except (WoodshedError, OSError) as error:
        raise WoodshedError(redact(spoken(str(error)))) from None
    checkup.findings[:0] = _versions()
    checkup = redacted(checkup, redact)
    problems = [finding for finding in checkup.findings if finding.level == "problem"]
    checks = checkup.model.checks if checkup.model else []
    healthy = not problems and all(check.status in ("ok", "warning", "skipped") for check in checks)
    if as_json:
        print_json({"ok": healthy, **checkup.model_dump(exclude=None if model else {"model"})})
    else:
        table(row for finding in checkup.findings for row in _rows(finding))
        if checkup.model:
            _show_model(checkup.model)
    return Exit.DONE if healthy else Exit.FAILED


def _machine(question: Question) -> Checkup:
    try:
        return question({})
    except WoodshedError as error:
        return Checkup(findings=[_trainer_problem(error, _REINSTALL)])


def _machine_and_model(question: Question, given: dict[str, str]) -> Checkup:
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
        return Checkup(findings=[_trainer_problem(error, _REINSTALL)])
    checkup = Checkup.model_validate_json(so_far.read_bytes())
    checkup.findings.append(_trainer_problem(error, "Close other programs and try again, or choose a smaller model."))
    assert checkup.model
    checkup.model.verdict = "The trainer died in the check that follows these, so training would too."
    return checkup


def _trainer_problem(error: WoodshedError, remedy: str) -> Finding:
    cause = error.problem if isinstance(error, TrainerDied) else str(error)
    return Finding(topic="Trainer", text=cause, level="problem", remedy=remedy)


def _show_model(tried: ModelCheckup) -> None:
    say("", f"{tried.model}, on {tried.device} in {tried.precision}", style="bold")
    rows: list[tuple[object, ...]] = [
        (check.name, Text(check.status, _STYLES[check.status]), duration(check.seconds), check.text)
        for check in tried.checks
    ]
    if tried.seconds_per_clip is not None:
        rows.append(("Speed", "", "", f"{tried.seconds_per_clip:.3g} s per {tried.clip}, forward and backward"))
    if tried.peak_memory_bytes:
        rows.append(("Peak memory", "", "", size(tried.peak_memory_bytes)))
    table(rows)
    say("", tried.verdict, style="bold")


def _rows(finding: Finding) -> Iterator[tuple[object, ...]]:
    yield finding.topic, Text(finding.level, _STYLES[finding.level]), finding.text
    if finding.remedy:
        yield "", "", Text(printable(finding.remedy), "bold")
