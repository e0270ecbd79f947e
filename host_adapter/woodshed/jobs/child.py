"""The process of a short command, which neither outlives this one nor leaves scratch files."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import PREFIX, Done, Error, Event, Stopped, parse_event
from woodshed_schemas.scratch import scratch_environment

from ..guard.sentry import DISMISSAL
from ..guard.tree import Tree, living
from .apart import spawn_apart
from .launch import guard_argv, guard_environment

Ending = Done | Stopped | Error

_CANCEL_SECONDS = 0.5  # how long the thread that awaits a cancel may outlast its trainer


class Exited(NamedTuple):
    code: int | None = None
    last_words: str = ""  # of its log


def tell(process: "subprocess.Popen[bytes]", message: bytes, *, last: bool = False) -> None:
    """A process that has gone is found out by its exit code."""
    assert process.stdin
    if process.stdin.closed:
        return
    with suppress(OSError):
        process.stdin.write(message)
        process.stdin.flush()
    if last:
        with suppress(OSError):
            process.stdin.close()


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


@contextmanager
def _sentry(scratch: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with spawn_apart(guard_argv("sentry"), guard_environment()) as sentry:
        try:
            tell(sentry, _line({"host": os.getpid(), "scratch": str(scratch)}))
            yield sentry
        finally:
            tell(sentry, DISMISSAL, last=True)


@contextmanager
def child_process(
    argv: list[str],
    environment: Mapping[str, str],
    spec: bytes | None,
    *,
    log: IO[bytes],
    scratch: Path,
    grace: float,
    cancel: threading.Event | None,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a trainer with `spec` as its input, or with its input left open. On leaving, it and its workers have gone."""
    environment = {**environment, **scratch_environment(scratch)}
    with _sentry(scratch) as sentry:
        try:
            child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment)
        except OSError as error:
            raise SettingsError(f"{argv[0]} can't be run ({error.strerror}); name a Python.", "python") from None
        with child:
            try:
                tell(sentry, _line(child.pid))
                if cancel:
                    threading.Thread(target=_end_on, args=(cancel, child, grace), daemon=True).start()
                # The trainer does nothing until it has its input, so it is never at work without its sentry.
                if spec is not None:
                    tell(child, spec, last=True)
                yield child
            finally:
                _end(child, grace)
                tell(child, b"", last=True)


def events_of(child: "subprocess.Popen[bytes]") -> Iterator[Event]:
    for line in child.stdout or ():
        _, marked, text = line.partition(PREFIX.encode())
        event = parse_event(text) if marked else None
        if event:
            yield event


def last_line(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 500))
    return (log.read().decode("utf-8", "replace").strip().splitlines() or [""])[-1]


def _end_on(cancel: threading.Event, child: "subprocess.Popen[bytes]", grace: float) -> None:
    while child.poll() is None:
        if cancel.wait(_CANCEL_SECONDS):
            _end(child, grace)


def _end(child: "subprocess.Popen[bytes]", grace: float) -> None:
    if child.poll() is not None:
        return
    tree = Tree(living(child.pid))
    try:
        tree.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(0 if sys.platform == "win32" else grace)  # where nothing asks it to stop
    finally:
        tree.kill()
        child.wait()
