"""`woodshed doctor`. Versions are read here, so that they show even when the trainer can't start."""

import platform
import re
import sys
from collections.abc import Iterator
from importlib import metadata

from rich.text import Text

from woodshed_schemas.errors import Exit, WoodshedError
from woodshed_schemas.requests import Checkup, Finding

from ..jobs.commands import ask
from .progress import side_progress
from .screen import print_json, printable, table

_STYLES = {"ok": "green", "lack": "yellow", "problem": "bold red"}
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
    if missing := [name for name, number in found.items() if not number]:
        # They may all be in the interpreter that --python names, so the trainer's own start decides what is fatal.
        yield Finding(topic="Versions", text=f"not installed: {', '.join(missing)}", level="lack", remedy=_REINSTALL)
    for name, use in _EXTRAS.items():
        if number := version(name):
            yield Finding(topic="Extras", text=f"{name} {number}")
        else:
            remedy = f"For {use}, run `pip install {name}`."
            yield Finding(topic="Extras", text=f"{name} is not installed", level="lack", remedy=remedy)


def doctor(as_json: bool, python: str | None) -> Exit:
    findings = list(_versions())
    try:
        with side_progress() as on_event:
            findings += ask("doctor", {}, Checkup, python=python, on_event=on_event).findings
    except WoodshedError as error:
        cause = str(error).removesuffix("; run `woodshed doctor`.")
        findings.append(Finding(topic="Trainer", text=cause, level="problem", remedy=_REINSTALL))
    healthy = all(finding.level != "problem" for finding in findings)
    if as_json:
        print_json({"ok": healthy, **Checkup(findings=findings).model_dump(exclude={"model"})})
    else:
        table(row for finding in findings for row in _rows(finding))
    return Exit.DONE if healthy else Exit.FAILED


def _rows(finding: Finding) -> Iterator[tuple[object, ...]]:
    yield finding.topic, Text(finding.level, _STYLES[finding.level]), finding.text
    if finding.remedy:
        yield "", "", Text(printable(finding.remedy), "bold")
