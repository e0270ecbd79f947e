"""Writing for a person or a program. Names and captions stay text: never markup, never an escape code."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from rich.text import Text

from woodshed_schemas.display.printing import printable, shell_line
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import worded


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with a code of its own."""
        self.quiet = True
        raise BrokenPipeError


T = TypeVar("T")


def spoken(value: T) -> T:
    """With its messages in the terminal's words."""
    return worded(value, in_terminal)


def console(*, stderr: bool = False) -> Console:
    screen = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not screen.is_terminal:
        screen.width = 10_000  # a file or a pipe has no edge to fold a path at
    return screen


def say(*lines: object, style: str = "", on: Console | None = None) -> None:
    """Long lines are left for the terminal to wrap, so that a path can be copied whole."""
    screen = on or console()
    for line in lines:
        screen.print(Text(printable(spoken(line)), style), soft_wrap=True)


def complain(message: str) -> None:
    say(*spoken(message).split("\n"), style="red", on=console(stderr=True))


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    grid = Table(box=None, show_header=bool(header), pad_edge=False)
    cells = [[cell if isinstance(cell, Text) else Text(printable(spoken(cell))) for cell in row] for row in rows]
    for name in header or [""] * max(map(len, cells), default=0):
        grid.add_column(name, overflow="fold")
    for row in cells:
        grid.add_row(*row)
    screen = console()
    for segments in screen.render_lines(grid, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()  # cells are padded to the widest, which in a file can be very wide
        screen.print(line, soft_wrap=True)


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
