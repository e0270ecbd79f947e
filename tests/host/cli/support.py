import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import woodshed
from woodshed.cli import main

WOODSHED = [sys.executable, "-m", "woodshed"]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail("the awaited condition never came true")
        time.sleep(0.02)
    return value


def reaches(run, step):
    until(lambda: (run / "status.json").exists() and woodshed.status(run).global_step >= step)


def call(capsys, *words):
    """The command line, in this process."""
    capsys.readouterr()
    code = main([str(word) for word in words])
    out, err = capsys.readouterr()
    return SimpleNamespace(code=code, out=out, err=err)


def spawn(*words, env=(), **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([*WOODSHED, *map(str, words)], env={**os.environ, **dict(env)}, **options)
