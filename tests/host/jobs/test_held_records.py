"""Windows refuses to delete a file while anyone reads it, as an open studio does all the time."""

import os
from pathlib import Path

import pytest

from woodshed.guard import orders
from woodshed.jobs.queue_file import QueuedJob, locked_queue, read_queue


@pytest.fixture
def refused(monkeypatch):
    """The files whose first deletion was refused."""
    real, paths = Path.unlink, []

    def unlink(path, missing_ok=False):
        if path.exists() and path not in paths and path.suffix != ".lock":
            paths.append(path)
            raise PermissionError(13, "The file is being used by another process", str(path))
        real(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)
    return paths


def test_the_last_job_leaves_the_queue_though_the_queue_is_being_read(tmp_path, refused):
    with locked_queue(tmp_path) as queue:
        queue["run"] = QueuedJob(settings=None)
    with locked_queue(tmp_path) as queue:
        del queue["run"]
    assert refused and read_queue(tmp_path) == {}


def test_an_order_that_a_scanner_holds_is_cleared(tmp_path, refused):
    order = orders.place(tmp_path, os.getpid(), "pause")
    orders.clear(tmp_path)
    assert refused == [order] and not order.exists()
