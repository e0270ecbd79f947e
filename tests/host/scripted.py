"""Watching real processes, for the host's tests."""

import json
import shlex
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import woodshed
from woodshed.guard.tree import alive, until

WINDOWS = sys.platform == "win32"
posix = pytest.mark.skipif(WINDOWS, reason="needs POSIX signals, sessions, links or quoting")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit or a subreaper")
LONG = 120  # a bound on what should be prompt, wide enough for a crowded machine

_HOST = """
import json, sys, woodshed
keywords = json.loads(sys.argv[1])
job = woodshed.resume(**keywords) if "run" in keywords else woodshed.start(**keywords)
print(flush=True)
job.wait()
"""


def interpreter(folder, script):
    """An executable to give as `python`, which runs `script` whatever it is asked to run."""
    path = folder / ("python.cmd" if WINDOWS else "python")
    if WINDOWS:
        path.write_text(f'@"{sys.executable}" -S -P "{script}" %*\n@exit %errorlevel%\n', encoding="oem")
    else:
        path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", "-P", str(script)])} "$@"\n')
        path.chmod(0o755)
    return path


def eventually(condition):
    assert until(condition, LONG, 0.01)


def first(job, name, where=lambda event: True):
    return next(event for event in job.events() if event.event == name and where(event))


def names(job):
    return [event.event for event in job.events()]


def steps(job):
    return [event.global_step for event in job.events() if event.event == "step"]


def noted(job):
    """The process that the stand-in's `spawn` reported."""
    return psutil.Process(int(first(job, "note").message))


def everyone(job):
    guard = psutil.Process(job.status.guard_pid)
    return [guard, *guard.children(recursive=True)]


def survivors(processes):
    return [process for process in processes if alive(process)]


def kill(*processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def host_elsewhere(**keywords):
    """Start or resume a job in another process. Returns that process, and a Job attached from this one."""
    argv = [sys.executable, "-c", _HOST, json.dumps(keywords, default=str)]
    host = psutil.Popen(argv, stdout=subprocess.PIPE)
    with host.stdout:
        assert host.stdout.readline()
    return host, woodshed.attach(keywords.get("run") or keywords["out"])
