"""Each command that makes something, when its name is taken after it was checked."""

import os

import pytest

from woodshed_schemas import files
from woodshed_schemas.errors import NameTakenError
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

QUICK = {"seconds": 1, "steps": 1}
CASES = [
    ("acestep", "sample", "a.wav", QUICK),
    ("acestep", "sample", "a.safetensors", QUICK),
    ("acestep", "compare", "a", {"steps_kept": "1", **QUICK}),
    ("acestep", "export", "a", {"target": "acestep"}),
    ("acestep", "export", "a.safetensors", {"target": "comfyui"}),
    ("stable-audio", "sample", "a.wav", QUICK),
    ("ddpm", "sample", "a.png", {"steps": 1}),
    ("ddpm", "export", "a", {"target": "diffusers"}),
]


def take_at_the_first_write(monkeypatch, out):
    sync = files.sync

    def take_and_sync(path):
        if not out.exists():
            (out / "theirs").mkdir(parents=True)
        sync(path)

    monkeypatch.setattr(files, "sync", take_and_sync)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "command", "name", "values"), CASES)
def test_both_what_took_the_name_and_the_work_are_kept(
    stopped_run, tmp_path, monkeypatch, family, command, name, values
):
    out = tmp_path / name
    values = {"adapter" if command == "sample" else "run": stopped_run(family), "out": out, **values}
    take_at_the_first_write(monkeypatch, out)
    with pytest.raises(NameTakenError) as refusal:
        commands.run(command, values, Watch())
    kept = out.with_stem("a-kept")
    assert str(kept) in str(refusal.value)
    assert set(tmp_path.iterdir()) == {out, kept}
    assert os.listdir(out) == ["theirs"]


@pytest.mark.slow
def test_a_taken_name_does_not_cost_the_other_takes(stopped_run, tmp_path, monkeypatch):
    values = {"adapter": stopped_run("ddpm"), "out": tmp_path / "a.png", "takes": 2, "steps": 1}
    take_at_the_first_write(monkeypatch, tmp_path / "a-1.png")
    with pytest.raises(NameTakenError, match=r"a-1-kept\.png"):
        commands.sample(values, Watch())
    assert sorted(os.listdir(tmp_path)) == ["a-1-kept.png", "a-1.png", "a-2.png"]
