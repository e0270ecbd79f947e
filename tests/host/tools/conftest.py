import pytest

from tests.host.cli.conftest import _no_job_is_left, scripted, songs  # noqa: F401
from woodshed.tools import Toolbox


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def open_box(root, songs, scripted, monkeypatch):  # noqa: F811
    monkeypatch.setattr("woodshed.jobs.queue._LOOK_SECONDS", 0.05)
    boxes = []

    def open_one(**limits):
        boxes.append(Toolbox(root, **{"allow": [songs], "python": scripted, **limits}))
        return boxes[-1]

    yield open_one
    for box in boxes:
        box.close()
