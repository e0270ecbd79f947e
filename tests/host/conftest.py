import itertools
import textwrap
from pathlib import Path

import pytest

import woodshed
from tests.host.scripted import LONG, interpreter


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return interpreter(tmp_path_factory.mktemp("bin"), Path(__file__).with_name("stand_in.py"))


@pytest.fixture
def play(tmp_path, stand_in):
    """Turns a script for stand_in.py into the keywords that start it. Every path has non-ASCII letters and a space."""
    numbers = itertools.count()

    def keywords(script, **more):
        folder = tmp_path / f"Sé 歌 {next(numbers)}"
        (data := folder / "songs").mkdir(parents=True)
        (data / "song.wav").touch()
        (data / "play.py").write_text(textwrap.dedent(script), encoding="utf-8")
        return {"data": data, "out": folder / "run", "python": stand_in, **more}

    yield keywords
    for status in tmp_path.rglob("status.json"):
        job = woodshed.attach(status.parent)
        job.stop(force=True)
        job.wait(LONG)


@pytest.fixture
def start(play):
    return lambda script, **more: woodshed.start(**play(script, **more))


@pytest.fixture
def running(start):
    """A well-behaved job that has made its first step, and that ends when `finish` appears among its data."""
    job = start("train(until='finish')")
    next(job.events())
    return job
