"""A run whose model has to be downloaded."""

import pytest

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.support import train_here
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.runtime.hardware import Hardware


def test_a_run_is_fitted_again_to_the_memory_that_is_free_after_the_download(job, tmp_path, monkeypatch):
    events = []

    def take_the_memory(path):
        if path.endswith(".safetensors"):
            monkeypatch.setattr(Hardware, "free_memory", lambda hardware: 2**20)

    with serving({"someone/ace-step": files_in(job["model"].parent)}, tmp_path) as hub:
        hub.midway = take_the_memory
        with pytest.raises(SettingsError, match=r"this machine has free only 1\.0 MiB"):
            train_here(events.append, **job | {"model": "someone/ace-step", "out": tmp_path / "run"})
    notes = [event.message for event in events if event.event == "note"]
    assert [note.split()[0] for note in notes[-2:]] == ["Downloading", "Using"]
    assert "encode" not in {event.phase for event in events if event.event == "phase"}
