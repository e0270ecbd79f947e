"""The closing check of a run that holds nothing out, and what a verdict admits to."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import train_here
from tests.trainer.conftest import continue_into, stop_at
from tests.trainer.report.accounts import account
from woodshed_trainer.families.acestep.trainee import AceStep
from woodshed_trainer.families.trainee import Rendering
from woodshed_trainer.report.copies import searchable
from woodshed_trainer.report.verdict import judge
from woodshed_trainer.state.history import PreviewFile


def report_of(run):
    return json.loads((run / "report.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("share_kept", "agrees"), [(1, True), (0.5, False), (0, False)])
def test_an_export_is_judged_against_what_training_changed(job, tmp_path, monkeypatch, share_kept, agrees):
    real = AceStep.export

    def export(self, folder, step):
        real(self, folder, step)
        file = folder / "adapter_model.safetensors"
        scaled = {name: share_kept * t if "lora_B" in name else t.clone() for name, t in load_file(file).items()}
        save_file(scaled, file)

    monkeypatch.setattr(AceStep, "export", export)
    done = train_here(**job | {"holdout": 0, "steps": 1, "lr": 1e-4}, out=tmp_path / "run")[-1]
    report = report_of(tmp_path / "run")
    assert (report["file_agrees"], report["keep"]) == (agrees, "adapter" if agrees else None)
    assert ("does not behave like the model" in done.message) != agrees
    assert "The check for copies did not run" in done.message


def test_an_empty_file_is_no_rounding_of_a_slight_gain():
    slight = account([0.001], noise=0, precision="bf16")
    slight.reloaded = slight.history.measurements[0].model_copy(update={"step": 10})
    assert judge(slight).file_agrees is False


@pytest.mark.parametrize(
    ("previews", "words"),
    [
        ({0: True}, "did not run, because no preview was made"),
        ({20: False}, "did not run, because the previews were too short"),
        ({10: True}, "did not run after step 10"),
        ({20: True}, None),
    ],
)
def test_a_verdict_says_what_the_check_for_copies_left_out(previews, words):
    run = account([0.05, 0.1])
    run.history.previews = [
        PreviewFile(step=step, name="a", prompt="", path="", searched=searched) for step, searched in previews.items()
    ]
    message = judge(run).message
    assert words in message if words else "copies" not in message


def test_a_preview_that_is_short_or_not_finite_clears_nothing():
    clips = (torch.randn(50, 4), torch.randn(3, 4), torch.full((50, 4), torch.nan))
    assert [searchable(Rendering(name="a", prompt="", features=[clip]), 25) for clip in clips] == [True, False, False]


@pytest.mark.slow
def test_an_adapter_of_unknown_history_leaves_doubt_that_its_successors_inherit(job, unbroken, tmp_path):
    assert "trained on" not in unbroken[1][-1].message
    adapter = shutil.copytree(unbroken[0] / "adapter", tmp_path / "downloaded")
    for name in ("first", "second"):
        done = train_here(**job | {"init_adapter": adapter, "steps": 1}, out=tmp_path / name)[-1]
        assert "may have trained on what is held out" in done.message
        assert "never train" not in (tmp_path / name / "report.html").read_text(encoding="utf-8")
        adapter = tmp_path / name / "adapter"


@pytest.mark.slow
def test_a_changed_split_is_no_test_of_new_songs_even_if_they_were_renamed(job, tmp_path):
    songs = shutil.copytree(job["data"], tmp_path / "songs")
    run = tmp_path / "run"
    train_here(stop_at(run, 3), **job | {"data": songs, "steps": 4}, out=run)
    assert "had trained on 2 held-out songs before" in continue_into(run, tmp_path / "split", holdout=3)[-1].message
    for file in list(songs.iterdir()):
        file.rename(file.with_name(f"new {file.name}"))
    done = continue_into(run, tmp_path / "renamed", holdout=3, accept_changed_data=True)[-1]
    assert "may have trained on what is held out" in done.message
