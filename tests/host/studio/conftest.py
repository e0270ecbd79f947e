import pytest

from tests.browser import browser  # noqa: F401
from tests.host.cli.conftest import _no_job_is_left, scripted  # noqa: F401
from tests.host.studio.support import InProcess, visiting, write_song
from woodshed.studio.work.studio import Studio


@pytest.fixture(autouse=True)
def _prompt_looks(monkeypatch):
    """A studio looks at the disk rarely, to leave the processor to training, and the tests would only wait for it."""
    monkeypatch.setattr("woodshed.jobs.queue._LOOK_SECONDS", 0.1)
    monkeypatch.setattr("woodshed.jobs.tasks._LOOK_SECONDS", 0.1)
    for name, value in (("_LEAST_PAUSE", 0.2), ("_GLANCE", 0.05), ("_SHARE", 0.1)):
        monkeypatch.setattr(f"woodshed.studio.live.{name}", value)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def album(tmp_path):
    folder = tmp_path / "music" / "Sé album"
    for number, name in enumerate(("harbour.wav", "side b/lantern.wav", "tide.wav")):
        write_song(folder / name, pitch=220 * 1.3**number)
    return folder


@pytest.fixture
def visitor(root, album, scripted):  # noqa: F811
    """To a studio whose scans are real, and whose runs are the scripted trainer's."""
    with visiting(InProcess(root, [album.parent], python=scripted)) as visitor:
        yield visitor


@pytest.fixture
def spawning(root, album):
    """To a studio that starts a real trainer for everything."""
    with visiting(Studio(root, [album.parent])) as visitor:
        yield visitor
