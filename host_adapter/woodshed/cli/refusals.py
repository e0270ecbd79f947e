"""A refused resume in the command line's words, ending with a command that works."""

from woodshed_schemas.display.flags import as_typed
from woodshed_schemas.runs.remedies import Remedy

from .screen import command_line, spoken


def worded(reason: str, remedy: Remedy | None, python: str | None = None) -> str:
    if remedy is None:
        return reason
    interpreter = {"python": python} if python and remedy.command == "resume" else {}
    command = command_line(remedy.command, remedy.run, *as_typed(remedy.changes | interpreter))
    return f"{spoken(reason)} {remedy.lead} {command}"
