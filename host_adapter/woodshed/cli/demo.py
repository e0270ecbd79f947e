"""`woodshed demo`: the real host and trainer, on material that is made on the spot."""

import itertools
import shutil
from pathlib import Path

from woodshed_schemas.errors import Exit, SettingsError, why_unwritten
from woodshed_schemas.protocol.requests import Demo
from woodshed_schemas.runs.resolve import check_output

from ..jobs.commands import ask
from .progress import side_progress
from .screen import command_line, console, near, place, say
from .training import train

_OPENING = {
    "songs": "Making a miniature model and a few short tunes in {}",
    "images": "Drawing pictures in {}, to fine-tune a small real model on. The model is downloaded once.",
}
_CLOSING = {
    "songs": "A miniature proves that the pipeline works on this machine. It won't make music.",
    "images": "The report shows the model's pictures before and after, from the same noise.",
}


def _claim(out: str | None, kind: str) -> Path:
    """Each demo gets a folder of its own, so a second one overwrites nothing."""
    stem = "demo" if kind == "songs" else f"demo-{kind}"
    numbered = (f"runs/{stem}" if number == 1 else f"runs/{stem}-{number}" for number in itertools.count(1))
    free = next(name for name in numbered if not (Path(name).exists() or Path(name).is_symlink()))
    folder = check_output(place(free if out is None else out, "out"))
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise SettingsError(
            f"{folder} can't be created {why_unwritten(error, 'name another with --out')}", "out"
        ) from None
    return folder


def demo(kind: str, out: str | None, as_json: bool, python: str | None) -> Exit:
    folder = _claim(out, kind)
    screen = console(stderr=as_json)
    try:
        say(_OPENING[kind].format(near(folder)), on=screen)
        with side_progress() as on_event:
            settings = ask("demo", {"folder": folder, "kind": kind}, Demo, python=python, on_event=on_event).settings
        code = train(as_json, python=python, **{**settings, "out": folder / "run", "cache": folder / "cache"})
    finally:
        if not (folder / "run").exists():
            shutil.rmtree(folder, ignore_errors=True)
    if code == Exit.DONE:
        data, model = ("my-songs", ()) if kind == "songs" else ("my-pictures", ("--model", settings["model"]))
        say("", _CLOSING[kind], style="bold", on=screen)
        say(
            f"For your own {data.removeprefix('my-')}, see what it will take, then train:",
            f"  {command_line('plan', data, *model)}",
            f"  {command_line('train', data, *model, '--out', f'runs/{data}')}",
            on=screen,
        )
    return code
