"""The machine's settings and the data's place change without a new run folder, by every way in."""

import shutil

import pytest

import woodshed
from tests.host.scripted import LONG
from tests.support import no_hub, train_here
from tests.trainer.conftest import job, largest_difference, stop_at, unbroken  # noqa: F401
from woodshed.tools import Toolbox
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import begun, continuation
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.training.session import train


@pytest.fixture
def moved(job, tmp_path):  # noqa: F811
    """A stopped run whose songs have since moved to `elsewhere`."""
    run = RunFolder(tmp_path / "root" / "run")
    songs = shutil.copytree(job["data"], tmp_path / "songs")
    train_here(stop_at(run.path, 5), **job | {"data": songs}, out=run.path)
    run.events_file.write_text('{"event": "stopped", "global_step": 5}\n')
    run.status_file.write_text('{"state": "stopped", "global_step": 5}')
    songs.rename(tmp_path / "elsewhere")
    return run


@pytest.mark.slow
def test_a_tool_resumes_on_moved_data_with_other_memory_and_cache(moved, job, unbroken, tmp_path):  # noqa: F811
    """The tool calls `woodshed.resume`, which hands the changes to the real script."""
    changes = {"data": str(tmp_path / "elsewhere"), "memory": 9, "device": "auto", "cache": "encoded"}
    box = Toolbox(tmp_path / "root", allow=[tmp_path, job["model"].parent])
    try:
        for name in ("data", "cache"):
            refusal = box.call("resume_job", {"job_id": "run", **changes, name: str(tmp_path.parent)})
            assert refusal["argument"] == name
        assert not box.call("resume_job", {"job_id": "run", **changes}).get("is_error")
    finally:
        box.close()
    result = woodshed.attach(moved.path).wait(LONG)
    assert result.state == "done", result.error
    stored = moved.read_settings()
    assert (stored.data, stored.memory, stored.device) == (tmp_path / "elsewhere", 9, "auto")
    assert list((tmp_path / "root" / "encoded").rglob("*.safetensors"))
    assert largest_difference(moved.path, unbroken[0]) < 1e-5


def test_a_change_that_the_trainer_refuses_leaves_the_stored_settings_alone(moved, tmp_path):
    before = moved.settings_file.read_bytes()
    asked = continuation(moved, {"data": tmp_path / "elsewhere", "threads": 1}, no_hub)
    assert begun(asked) == moved
    (tmp_path / "elsewhere" / "3.wav").unlink()
    with pytest.raises(SettingsError, match=r"3\.wav is gone"):
        train(asked.model_copy(update={"threads": None}), Watch())
    assert moved.settings_file.read_bytes() == before
    (tmp_path / "songs").mkdir()
    with pytest.raises(SettingsError, match="was started with data"):
        begun(asked)
