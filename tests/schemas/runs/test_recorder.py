import json
import os

import pytest
from filelock import FileLock

from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.recorder import Recorder


@pytest.mark.skipif(os.name == "nt", reason="Windows lets nobody move a folder that is in use")
def test_a_folder_that_takes_the_place_between_the_look_and_the_write_is_left_alone(tmp_path, monkeypatch):
    run = RunFolder(tmp_path / "run")
    run.path.mkdir()
    moved = RunFolder(tmp_path / "moved")
    with FileLock(run.lock_file) as lock:
        recorder = Recorder(run.status_file, run.events_file, lock, "")
        look = recorder.folder.location

        def look_then_swap():
            found = look()
            run.path.rename(moved.path)
            run.path.mkdir()
            run.status_file.write_text("another run's")
            return found

        with monkeypatch.context() as patch:
            patch.setattr(recorder.folder, "location", look_then_swap)
            recorder.publish(state="running")
        assert json.loads(moved.status_file.read_text())["state"] == "running"
        recorder.close({"event": "error", "message": "moved"}, state="failed")
    assert json.loads(moved.status_file.read_text())["state"] == "failed"
    assert run.status_file.read_text() == "another run's"
