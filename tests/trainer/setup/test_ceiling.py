"""The hours are a ceiling, and a long run is measured and previewed early."""

import json
from itertools import pairwise

import pytest

from tests.support import train_here
from tests.trainer.conftest import continue_into, named, stop_at
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import FAMILIES, AceStepSettings
from woodshed_schemas.settings.songs import Guide
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import lengths
from woodshed_trainer.setup.cadence import Cadence, preview_steps
from woodshed_trainer.setup.lengths import order_of
from woodshed_trainer.state.checkpoints import Progress

SONGS = [Item(path="", name=f"{n}", digest="", group="", seconds=210, lyrics="la la") for n in range(16)]


def last_step(job, progress, family="acestep", **values):
    """Of a run whose hours never end."""
    settings = FAMILIES[family](family=family, model=job["model"], data=job["data"], hours=8, **values)
    order = order_of(settings, SONGS, 1)
    lengths.set_length(progress, settings, SONGS, order, Watch())
    return lengths.within_hours(10**9, progress, settings, order)


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        ({}, 12_800),
        ({"default_passes": 1000}, 16_000),
        ({"family": "stable_audio", "default_passes": 1}, 1000),
        ({"family": "stable_audio"}, 10_000),
        ({"family": "ddpm", "batch_size": 4}, 800),
        ({"family": "acestep_planner"}, 320),
        ({"steps": 10**5}, 10**5),
        ({"epochs": 10}, 160),
    ],
)
def test_hours_buy_no_more_than_the_length_given_or_the_longer_of_ours_and_the_guides(job, values, steps):
    assert last_step(job, Progress(), **values) == steps


@pytest.mark.parametrize(("step", "schedule_start", "last"), [(3200, 3200, 6400), (100, 0, 3200), (5000, 0, 8200)])
def test_new_hours_always_buy_a_continued_run_more_steps(job, step, schedule_start, last):
    progress = Progress(step=step, position=4 * step, schedule_start=schedule_start, default_steps=1200)
    assert last_step(job, progress, accumulate=4) == last


@pytest.mark.parametrize("total_steps", [0, 9000])
def test_a_stored_run_fills_its_hours_and_keeps_its_cadence(job, total_steps):
    progress = Progress.model_validate({"step": 10, "position": 40, "total_steps": total_steps})
    assert last_step(job, progress) == 10**9
    assert Cadence.of(9000, progress.default_steps, 32, 4).gap_after(0) == 450


@pytest.mark.parametrize("probes", [8, 10**4])
@pytest.mark.parametrize("total", [1000, 3000, 10**5])
def test_measurements_and_previews_begin_within_a_quarter_of_the_default_length(total, probes):
    cadence = Cadence.of(total, 1000, probes, 4)
    steps = [0]
    while steps[-1] < total:
        steps.append(steps[-1] + cadence.gap_after(steps[-1]))
    assert steps[1] <= 250 and steps[1] < cadence.widest
    assert len(steps) - 1 == cadence.count(total) < 35
    for count in (3, 6):
        gaps = [after - before for before, after in pairwise([0, *preview_steps(count, total, 1000), total])]
        assert gaps[0] <= 250 and gaps == sorted(set(gaps))


@pytest.fixture
def short_guide(job, monkeypatch):
    """The job with hours to spare, where the default length is 4 steps and the guide's is 12."""
    guide = Guide(steps=12, passes=1, sentence="")
    monkeypatch.setattr(AceStepSettings, "guide", classmethod(lambda cls, songs, steps_per_pass: guide))
    monkeypatch.setattr(lengths, "default_steps", lambda settings, items, order: (4, ""))
    return job | {"steps": None, "hours": 8, "accumulate": 1, "validate_every": None}


@pytest.mark.slow
def test_a_run_with_hours_to_spare_anneals_to_its_end_and_says_that_it_needed_less(short_guide, tmp_path):
    run = tmp_path / "run"
    values = short_guide | {"preview_every": None, "preview_steps": 1}
    events = train_here(stop_at(run, 2), **values, out=run)
    assert any("at most 12 steps, the official guide's" in note.message for note in named(events, "note"))
    events += train_here(out=run)
    steps = named(events, "step")
    assert [(step.global_step, step.total_steps) for step in steps] == [(n, 12) for n in range(1, 13)]
    assert steps[-1].lr < short_guide["lr"] / 20
    assert named(events, "validation")[1].global_step == 1
    said = "needed less than the 8 hours given"
    assert said in events[-1].message and said in named(events, "note")[-1].message
    assert said in (run / "report.html").read_text(encoding="utf-8")
    assert json.loads((run / "report.json").read_text())["needed_less"]

    again = named(continue_into(run, tmp_path / "again", preview_every=0), "step")
    assert (again[0].global_step, again[-1].global_step) == (13, 24)
    assert again[-1].lr == steps[-1].lr
    longer = continue_into(run, tmp_path / "longer", steps=14, hours=8, preview_every=0)[-1]
    assert longer.global_step == 14 and "needed less" not in longer.message
