"""The adapters of previewed steps: their budget, and what a resume does with them."""

import pytest

from tests.stored.make import FAMILIES, write_data
from tests.support import train_here
from tests.trainer.conftest import continue_into, named
from woodshed_schemas.runs.folder import STEP_FILE, RunFolder
from woodshed_trainer.state import kept
from woodshed_trainer.training import saving


def add(run, step):
    run.kept(step).mkdir(parents=True)
    (run.kept(step) / "weights").write_bytes(bytes(100))


def test_the_steps_that_fit_the_budget_stay_spread_over_the_run(tmp_path):
    run = RunFolder(tmp_path)
    for step in range(1, 41):
        add(run, step)
        kept.thin(run, 550)
    steps = run.kept_steps()
    assert len(steps) == 5 and steps[-1] == 40
    assert max(after - before for before, after in zip([0, *steps], steps, strict=False)) <= 16
    assert kept.thin(run, 99) and not run.kept_steps()


def test_a_resume_drops_the_steps_that_it_will_make_again(tmp_path):
    run = RunFolder(tmp_path)
    for step in (1, 2, 3):
        add(run, step)
    kept.restore(run, run, 2, {0, 1, 2})
    assert run.kept_steps() == [1, 2]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    values = {"steps": 2, "holdout": 0, "preview_every": 1, "preview_steps": 1, "preview_count": 1, "device": "cpu"}
    train_here(**FAMILIES["ddpm"], **values, data=write_data(folder / "data", "ddpm"), out=folder / "run")
    return RunFolder(folder / "run")


@pytest.mark.slow
def test_a_longer_run_takes_over_the_kept_steps_and_says_when_they_outgrow_the_budget(finished, tmp_path):
    budget = 2.5 * kept.folder_bytes(finished.kept(1)) / 2**30
    events = continue_into(finished.path, tmp_path / "longer", steps=4, kept_disk=budget)
    longer = RunFolder(tmp_path / "longer")
    assert finished.kept_steps() == [1, 2] and longer.kept_steps() == [2, 4]
    assert (longer.kept(2) / STEP_FILE).read_text() == "2\n"
    assert sum("raise kept_disk" in event.message for event in named(events, "warning")) == 1


@pytest.mark.slow
def test_a_disk_with_room_for_checkpoints_alone_costs_the_kept_step_and_not_the_run(finished, tmp_path, monkeypatch):
    room = 2 * kept.folder_bytes(finished.checkpoint(2))
    monkeypatch.setattr(saving, "free_space", lambda path: room)
    events = continue_into(finished.path, tmp_path / "longer", steps=3)
    assert events[-1].event == "done" and 3 not in RunFolder(tmp_path / "longer").kept_steps()
    assert any("nearly full" in event.message for event in named(events, "warning"))
