"""best/, adapter/ and the previews, when they are not what the checkpoint knows."""

import json
import shutil

import pytest

from tests.support import train_here
from tests.trainer.conftest import continue_into, named, stop_at
from tests.trainer.report.accounts import account
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.report.verdict import judge

WEIGHTS = "adapter_model.safetensors"
QUICK = {"accumulate": 1, "validate_every": 1, "validation_levels": "0.5", "steps": 4}
PREVIEWS = {"preview_every": 2, "preview_steps": 1, "preview_seconds": 0.2}


def cut(file):
    file.write_bytes(file.read_bytes()[:-20])


def warnings(events):
    return " ".join(event.message for event in named(events, "warning"))


def report(run):
    return json.loads((run / "report.json").read_text())


@pytest.fixture(scope="module")
def original(job, tmp_path_factory):
    """Stopped after step 3 of 4, with previews of step 2. best/ holds step 2, the only one measured."""
    out = tmp_path_factory.mktemp("derived") / "run"
    train_here(stop_at(out, 3), **job | QUICK | PREVIEWS | {"validate_every": 2}, out=out)
    return out


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    "harm",
    [shutil.rmtree, lambda best: cut(best / WEIGHTS), lambda best: cut(best / "adapter_config.json")],
    ids=["deleted", "weights cut", "config cut"],
)
def test_a_lost_best_is_a_warning_at_resume_and_a_later_worse_step_takes_its_place(run, tmp_path, harm):
    harm(run / "best")
    events = continue_into(run, tmp_path / "next", lr=1.0, schedule="constant", warmup_steps=0, preview_every=0)
    assert "best/ should hold step 2" in warnings(events[: events.index(named(events, "step")[0])])
    found = report(tmp_path / "next")
    losses = dict(found["held_out_loss"])
    assert losses[4] > losses[2]
    assert (found["best_folder_step"], found["file_agrees"]) == (4, True)
    assert "step 2 were lost" in events[-1].message


def test_a_damaged_best_is_set_aside_in_place(run):
    cut(run / "best" / WEIGHTS)
    damaged = (run / "best" / WEIGHTS).read_bytes()
    assert train_here(out=run)[-1].event == "done"
    assert (run / "unused-best" / WEIGHTS).read_bytes() == damaged
    assert report(run)["file_agrees"]


def test_a_best_that_is_deleted_during_the_run_is_noticed_at_its_end(run):
    events = train_here(lambda event: event.event == "preview" and shutil.rmtree(run / "best"), out=run)
    assert "best/ should hold" in warnings(events)
    assert report(run)["file_agrees"]


def test_a_run_whose_best_was_lost_is_judged_by_all_that_it_measured():
    lost = account([0.4, 0.76, 0.3, -0.2], songs=6)
    lost.history.lost_through = 39
    verdict = judge(lost)
    assert (verdict.verdict, verdict.best_step, verdict.best_folder_step, verdict.keep) == ("overfit", 20, 40, None)
    assert "76% lower" in verdict.finding
    assert "Keep best/" not in verdict.advice
    lost.history.lost_through = 29
    assert "Keep best/ (step 30), whose error is 30% lower" in judge(lost).advice


@pytest.mark.slow
def test_a_resume_takes_best_and_adapter_back_to_its_checkpoint(run, tmp_path):
    """A run sized by hours need not repeat the steps that came after it."""
    saved, killed = (run / "best" / WEIGHTS).read_bytes(), tmp_path / "killed"

    def power_cut(event):
        if event.event == "validation":
            assert event.best
            shutil.copytree(run, killed)

    train_here(power_cut, out=run)
    shutil.copytree(run / "adapter", killed / "adapter")
    assert (killed / "best" / WEIGHTS).read_bytes() != saved
    events = train_here(lambda event: event.event == "pace" and (killed / "stop").touch(), out=killed)
    assert (events[-1].global_step, warnings(events)) == (3, "")
    assert (killed / "best" / WEIGHTS).read_bytes() == saved
    assert "after 3 steps" in (killed / "adapter" / "README.md").read_text()
    assert not list(run.glob(".saved-best"))


def test_damaged_previews_are_named_and_the_base_models_is_made_again(run):
    (base,), (tuned,) = run.glob("previews/*0.wav"), run.glob("previews/*2.png")
    whole = base.read_bytes()
    cut(base)
    cut(tuned)
    assert "2 missing or damaged previews" in warnings(train_here(out=run))
    assert base.read_bytes() == whole


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [{"preview_prompt": "other", "preview_steps": 2, "preview_seed": 9}, {"cfg_dropout_prob": 0.9}],
    ids=["previews", "dropout"],
)
def test_settings_that_measuring_ignores_keep_the_history_and_best(run, tmp_path, change):
    events = continue_into(run, out := tmp_path / "next", **change, lr=1.0, schedule="constant", warmup_steps=0)
    assert [event.global_step for event in named(events, "validation")] == [4]
    assert (out / "best" / WEIGHTS).read_bytes() == (run / "best" / WEIGHTS).read_bytes()
    assert report(out)["file_agrees"]
    assert bool(list(out.glob("previews/*2.wav"))) == ("preview_seed" not in change)


def test_a_finished_run_writes_its_lost_results_again(run):
    train_here(out=run)
    weights = (run / "adapter" / WEIGHTS).read_bytes()
    assert not RunFolder(run).lacks_results()
    shutil.rmtree(run / "adapter")
    (run / "report.html").unlink()
    assert RunFolder(run).lacks_results()
    assert not named(train_here(out=run), "step")
    assert (run / "adapter" / WEIGHTS).read_bytes() == weights
    assert not RunFolder(run).lacks_results()
