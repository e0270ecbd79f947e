"""Copies all that this process prints into the run's log, as a guard does for a trainer that has one."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A process and not a thread, which would lose the last words of a crash. It ends when its input does.
_TEE = """
import os, signal, sys
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK", "SIGTTOU"):
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
log = open(sys.argv[1], "ab")
while chunk := sys.stdin.buffer.read1():
    for stream in (log, sys.stderr.buffer):
        try:
            stream.write(chunk)
            stream.flush()
        except OSError:
            pass
os._exit(0)
"""


def _point_output_at(descriptor: int) -> None:
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


@contextmanager
def copied_to(log_file: Path) -> Iterator[None]:
    """Events are not affected, as they have a descriptor of their own."""
    log_file.touch()
    # In a group of its own, so that the kernel wakes it should this process be killed while both are frozen.
    command = [sys.executable, "-I", "-S", "-c", _TEE, str(log_file)]
    tee = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
    assert tee.stdin
    stderr = os.dup(2)
    with tee.stdin:
        _point_output_at(tee.stdin.fileno())
    try:
        yield
    finally:
        _point_output_at(stderr)
        os.close(stderr)
        with suppress(subprocess.TimeoutExpired):  # a worker process may still hold the pipe
            tee.wait(2)
