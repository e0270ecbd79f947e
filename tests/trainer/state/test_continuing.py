"""Carrying a run on with other data, settings or length."""

import shutil

import pytest

from tests.support import contents, no_hub, train_here
from tests.trainer.conftest import continue_into, largest_difference, named, stop_at, write_tune
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import continuation


@pytest.mark.slow
def test_continuing_a_continuation_that_saved_nothing_goes_back_to_its_source(stopped, tmp_path):
    (second := RunFolder(tmp_path / "second")).claim(continuation(RunFolder(stopped), {"out": second.path}, no_hub))
    assert train_here(lambda event: second.stop_file.write_text("now"), out=second.path)[-1].global_step == 4
    assert named(continue_into(second.path, tmp_path / "third", lr=1e-5), "step")[0].global_step == 5
    with pytest.raises(WoodshedError, match="no whole checkpoint"):
        train_here(**second.read_settings().model_dump() | {"resume_from": second.path, "out": tmp_path / "fourth"})


@pytest.mark.slow
def test_a_continuation_does_not_inherit_a_best_from_after_its_checkpoint(job, tmp_path):
    events = train_here(**job, save_every=3, out=(out := tmp_path / "run"))
    assert [event.global_step for event in named(events, "validation") if event.best] == [3, 6]
    shutil.rmtree(out / "checkpoint-6")  # as if the power had failed just before it
    continue_into(out, tmp_path / "next", lr=0.5, schedule="constant")
    assert contents(tmp_path / "next" / "best")
    file = "best/adapter_model.safetensors"
    assert (tmp_path / "next" / file).read_bytes() != (out / file).read_bytes()


@pytest.mark.slow
def test_changed_data_is_accepted_once_and_not_for_good(job, tmp_path):
    songs, first, second = shutil.copytree(job["data"], tmp_path / "songs"), tmp_path / "first", tmp_path / "second"
    train_here(stop_at(first, 1), **job | {"data": songs}, out=first)
    (songs / "2.wav").unlink()
    RunFolder(second).claim(continuation(RunFolder(first), {"accept_changed_data": True, "out": second}, no_hub))
    assert train_here(stop_at(second, 2), out=second)[-1].global_step == 2
    (songs / "3.wav").unlink()
    with pytest.raises(SettingsError, match=r"3\.wav is gone"):
        train_here(out=second)
    with pytest.raises(SettingsError, match=r"3\.wav is gone"):
        continue_into(second, tmp_path / "third", lr=1e-5)


@pytest.mark.slow
def test_changed_data_is_named_and_refused_unless_accepted(job, tmp_path):
    songs, out = shutil.copytree(job["data"], tmp_path / "songs"), tmp_path / "run"
    train_here(stop_at(out, 2), **job | {"data": songs}, out=out)
    write_tune(songs / "2.wav", 20)
    (songs / "3.caption.txt").write_text("something else")
    (songs / "4.wav").rename(songs / "four.wav")
    with pytest.raises(
        SettingsError, match=r"4.wav is gone, 2.wav has changed, the labels of 3.wav have changed and 1 more"
    ) as refusal:
        train_here(out=out)
    events = continue_into(out, tmp_path / "next", **refusal.value.retry)
    assert [step.global_step for step in named(events, "step")] == [3, 4, 5, 6]


def test_a_changed_base_model_is_named_and_refused(job, tmp_path):
    model = shutil.copytree(job["model"].parent, tmp_path / "models") / job["model"].name
    out = tmp_path / "run"
    train_here(stop_at(out, 1), **job | {"model": model}, out=out)
    content = bytearray((model / "model.safetensors").read_bytes())
    content[-2] ^= 1
    (model / "model.safetensors").write_bytes(content)
    with pytest.raises(SettingsError, match=r"base model .* differs"):
        train_here(out=out)


@pytest.mark.slow
def test_changed_settings_go_to_a_new_folder_and_leave_the_old_as_it_was(stopped, tmp_path):
    before = contents(stopped)
    with pytest.raises(SettingsError, match="Changing lr makes a new run"):
        continuation(RunFolder(stopped), {"lr": 1e-5}, no_hub)
    with pytest.raises(SettingsError, match="rank can't change"):
        continuation(RunFolder(stopped), {"rank": 8, "out": tmp_path / "next"}, no_hub)
    events = continue_into(stopped, tmp_path / "next", lr=1e-5, schedule="constant", accumulate=2)
    assert [(step.global_step, step.lr) for step in named(events, "step")] == [(5, 1e-5), (6, 1e-5)]
    assert [event.global_step for event in named(events, "validation")] == [6], "earlier measurements carry over"
    assert contents(stopped) == before


@pytest.mark.slow
def test_a_finished_run_is_extended_at_a_real_learning_rate(job, unbroken, tmp_path):
    with pytest.raises(SettingsError, match="already done 6 steps"):
        continue_into(unbroken[0], tmp_path / "same")
    steps = named(continue_into(unbroken[0], tmp_path / "longer", steps=8), "step")
    assert [(step.global_step, step.lr) for step in steps] == [(7, job["lr"]), (8, pytest.approx(job["lr"] / 2))]
    assert largest_difference(tmp_path / "longer", unbroken[0]) > 0


@pytest.mark.slow
def test_a_memory_budget_that_is_too_small_names_one_that_works(stopped, tmp_path):
    with pytest.raises(SettingsError, match="the memory budget is") as refusal:
        continue_into(stopped, tmp_path / "tight", memory=0.1)
    assert refusal.value.retry.keys() == {"memory"}
    assert continue_into(stopped, tmp_path / "enough", **refusal.value.retry)[-1].event == "done"


@pytest.mark.slow
def test_the_last_report_still_warns_that_what_is_held_out_was_trained_on(stopped, tmp_path):
    new = tmp_path / "new"
    RunFolder(new).claim(continuation(RunFolder(stopped), {"holdout": 3, "out": new}, no_hub))
    assert train_here(stop_at(new, 5), out=new)[-1].event == "stopped"
    train_here(out=new)
    assert "will flatter this run" in (new / "report.html").read_text(encoding="utf-8")
