"""Starting a process that can outlive the host, and knowing when Windows won't let it."""

import ctypes
import subprocess
import sys
from functools import cache
from typing import Any

from woodshed_schemas.errors import WoodshedError

_TIED = (
    "Windows keeps this job inside the job object of the program that started Woodshed, so it may end when that "
    "program closes. It can then be resumed from its last checkpoint; `woodshed resume` in a terminal avoids this."
)


def spawn_apart(argv: list[str], environment: dict[str, str] | None = None) -> "subprocess.Popen[bytes]":
    """Out of reach of the terminal's Ctrl-C, and of whatever ends the host's own group or job object."""
    attempts: list[dict[str, Any]] = [{"start_new_session": True}]
    if sys.platform == "win32":
        apart = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        attempts = [{"creationflags": apart | subprocess.CREATE_BREAKAWAY_FROM_JOB}, {"creationflags": apart}]
    for options in attempts:
        try:
            pipe = subprocess.PIPE
            return subprocess.Popen(argv, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, **options)
        except OSError as error:
            cause = error.strerror
    raise WoodshedError(f"No process can be started ({cause}); close other programs and try again.")


@cache
def detaching_warning() -> str | None:
    """Some MCP clients forbid leaving their job object. Only a trial shows it, since job objects nest."""
    in_a_job = ctypes.c_int(0)
    if sys.platform == "win32":
        with spawn_apart([sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]) as trial:
            handle = ctypes.c_void_p(trial._handle)  # type: ignore[attr-defined]
            ctypes.WinDLL("kernel32").IsProcessInJob(handle, None, ctypes.byref(in_a_job))
    return _TIED if in_a_job else None
