import os
import shlex
import sys
from pathlib import Path

import pytest

import woodshed
from woodshed.jobs.overview import find_runs


@pytest.fixture
def scripted(tmp_path):
    """An interpreter that runs scripted.py, whatever it is asked to run."""
    if os.name == "nt":
        pytest.skip("needs a shell script as the interpreter")
    path = tmp_path / "python"
    command = shlex.join([sys.executable, "-S", "-P", str(Path(__file__).with_name("scripted.py"))])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def songs(tmp_path):
    """Enough for the host, which looks only at names."""
    (tmp_path / "songs").mkdir()
    (tmp_path / "songs" / "one.wav").touch()
    return tmp_path / "songs"


@pytest.fixture(autouse=True)
def _no_job_is_left(tmp_path):
    yield
    for run in find_runs(tmp_path):
        if (run / "status.json").exists():
            job = woodshed.attach(run)
            job.stop(force=True)
            job.wait()
