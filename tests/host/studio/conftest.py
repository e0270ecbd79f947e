import pytest

from tests.browser import browser  # noqa: F401
from tests.host.cli.conftest import _no_job_is_left, scripted  # noqa: F401
from tests.host.studio.support import InProcess, visiting, write_song
from woodshed.studio.work.studio import Studio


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
def visitor(root, album, scripted, monkeypatch):  # noqa: F811
    """To a studio whose scans are real, and whose runs are the scripted trainer's."""
    monkeypatch.setattr("woodshed.jobs.queue._LOOK_SECONDS", 0.05)
    with visiting(InProcess(root, [album.parent], python=scripted)) as visitor:
        yield visitor


@pytest.fixture
def spawning(root, album):
    """To a studio that starts a real trainer for everything."""
    with visiting(Studio(root, [album.parent])) as visitor:
        yield visitor
