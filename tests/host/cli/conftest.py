from pathlib import Path

import pytest

import woodshed
from tests.host.scripted import interpreter
from woodshed.jobs.overview import find_runs


@pytest.fixture
def scripted(tmp_path):
    return interpreter(tmp_path, Path(__file__).with_name("scripted.py"))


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
