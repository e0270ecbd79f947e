"""Writing for a person or a program. Names and captions stay text: never markup, never an escape code."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from woodshed_schemas.display.printing import printable, shell_line
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import worded

from .plain import Screen, Styled

T = TypeVar("T")


def spoken(value: T) -> T:
    """With its messages in the terminal's words."""
    return worded(value, in_terminal)


def console(*, stderr: bool = False) -> Screen:
    """In colour where rich is installed. It would be a third of a thin host, which therefore goes without."""
    if find_spec("rich") is None:
        return Screen(stderr)
    from .colour import ColourScreen

    return ColourScreen(stderr)


def say(*lines: object, style: str = "", on: Screen | None = None) -> None:
    screen = on or console()
    for line in lines:
        screen.line(Styled(printable(spoken(line)), style))


def complain(message: str) -> None:
    say(*spoken(message).split("\n"), style="red", on=console(stderr=True))


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    console().table([[_cell(value) for value in row] for row in rows], header)


def _cell(value: object) -> Styled:
    text, style = value if isinstance(value, Styled) else (value, "")
    return Styled(printable(spoken(text)), style)


def print_json(answer: BaseModel | dict[str, Any]) -> None:
    """ASCII only, so that no console's encoding can damage it."""
    answer = spoken(answer)
    print(json.dumps(answer.model_dump() if isinstance(answer, BaseModel) else answer, default=str), flush=True)


def place(typed: str, argument: str) -> Path:
    """An empty word is usually an unset shell variable, and must not mean the working folder."""
    if not typed.strip():
        raise SettingsError(f"The {argument} is empty; give a path.", argument)
    return Path(os.path.abspath(os.path.expanduser(typed)))


def near(path: str | Path) -> str:
    """Relative to the working folder, if it lies below it."""
    here = Path.cwd()
    name = str(Path(path).relative_to(here) if Path(path).is_relative_to(here) else path)
    return os.path.join(os.curdir, name) if name.startswith(("-", "~")) else name


def command_line(*words: object) -> str:
    """A woodshed command that can be pasted into this shell, whether or not its environment is activated."""
    script = shutil.which("woodshed", path=os.path.dirname(sys.executable))
    if script is None:
        program = [sys.executable, "-m", "woodshed"]
    else:
        program = ["woodshed" if shutil.which("woodshed") == script else near(script)]
    return shell_line([*program, *(near(word) if isinstance(word, Path) else word for word in words)])
