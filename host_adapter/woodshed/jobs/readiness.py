"""Asking an interpreter whether it has the trainer's libraries, before a job touches any folder."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import PREFIX, Error, parse_event

from .launch import trainer_argv, trainer_environment

_ANSWER_SECONDS = 10


class LibrariesMissing(SettingsError):
    """Its message says what to call."""


def require_libraries(python: str, env: Mapping[str, str]) -> None:
    """Where no answer comes, the job starts, and its trainer makes the same refusal."""
    printed = b""
    with suppress(OSError, subprocess.TimeoutExpired):
        if not _is_wrapper(python):
            printed = subprocess.run(
                [*trainer_argv(python), "--check-libraries"],
                env={**trainer_environment(python), **env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_ANSWER_SECONDS,
            ).stdout
    refusal = parse_event(printed.partition(PREFIX.encode())[2])
    if isinstance(refusal, Error):
        raise LibrariesMissing(refusal.message, refusal.argument)


def _is_wrapper(program: str) -> bool:
    """A script may do more than start Python, such as book a machine, so it is run only for the job itself."""
    with open(program, "rb") as file:
        return program.lower().endswith((".cmd", ".bat")) or file.read(2) == b"#!"
