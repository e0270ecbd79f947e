"""Refusing an interpreter that lacks the trainer's libraries. It runs without any of them."""

import json
import sys
from importlib.util import find_spec

from woodshed_schemas.errors import Exit, SettingsError
from woodshed_schemas.messages import listed, packed, setting

# No run gets far without these. Any other is refused at the moment when it is missed.
ESSENTIAL = ("torch", "diffusers", "transformers", "safetensors", "numpy", "pydantic", "psutil", "filelock")


def lacking(problem: str) -> SettingsError:
    return SettingsError(
        f"The trainer can't run on {sys.executable} ({problem}). Call `woodshed.install_trainer(folder)`, which "
        "installs its libraries, and give the interpreter that it returns as " + setting("python") + ".",
        "python",
    )


def refuse(problem: str) -> Exit:
    """Write the error event by hand, since the events' own models need Pydantic."""
    message = str(lacking(problem))
    event = {"event": "error", "message": message, "refused": True, "argument": "python"}
    print("PROGRESS_JSON:" + json.dumps(packed(event, message)), flush=True)
    print(message, file=sys.stderr)
    return Exit.REFUSED


def check() -> Exit:
    missing = [name for name in ESSENTIAL if find_spec(name) is None]
    return refuse(f"it lacks {listed(missing)}") if missing else Exit.DONE
