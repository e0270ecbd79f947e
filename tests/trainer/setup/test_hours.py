"""What the hours buy, and what a plan says when they are too few."""

import pytest

from tests.support import train_here
from woodshed_trainer.families.acestep.estimates import AceStepCosts
from woodshed_trainer.families.acestep.trainee import AceStep
from woodshed_trainer.families.costs import Speeds
from woodshed_trainer.modeling.products import frozen_layers
from woodshed_trainer.process import commands
from woodshed_trainer.runtime import watch
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import planning


@pytest.fixture
def pace(monkeypatch):
    def script(seconds_a_clip):
        speeds = Speeds(seconds_a_clip / 2, seconds_a_clip / 2, 0, 0)
        monkeypatch.setattr(AceStepCosts, "time_slice", lambda self, cache: speeds)

    monkeypatch.setattr(planning, "now", lambda: 0)
    script(36)
    return script


@pytest.fixture
def night(job, pace):
    """Eight songs at 100 clips an hour. The default length is 200 steps, which at 4 clips each take 8 hours."""
    return job | {"steps": None, "accumulate": 4, "holdout": 0, "validate_every": None, "default_passes": 1}


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        ({"hours": 3}, 297),
        ({"hours": 1}, 97),
        ({"hours": 1, "accumulate": 4}, 24),
        ({"steps": 10}, 10),
        ({"steps": 10, "hours": 1}, 10),
        ({"steps": 500, "hours": 1}, 97),
        ({"hours": 1000}, 9600),
    ],
)
def test_by_default_the_hours_buy_a_step_for_each_clip_up_to_the_length(night, values, steps):
    plan = commands.plan(night | {"accumulate": None} | values, Watch())
    assert (plan.steps, plan.fitted_because) == (steps, "")


def test_a_plan_names_the_hours_that_are_enough(night):
    short = commands.plan(night | {"hours": 3}, Watch())
    assert "3 hours is too little" in short.too_little_time
    assert "About 9 hours would be enough" in short.too_little_time
    enough = commands.plan(night | {"hours": short.enough_hours}, Watch())
    assert (enough.too_little_time, enough.fitted_because) == ("", "")
    assert enough.steps >= enough.default_steps


def test_a_plan_says_when_it_needs_less_than_its_hours_or_more(night, pace):
    short = commands.plan(night | {"hours": 1, "steps": 500, "accumulate": 1}, Watch())
    assert "Only about 97 of the 500 steps" in short.too_little_time
    assert not commands.plan(night | {"hours": 9}, Watch()).needs_less_time
    pace(0.001)
    plan = commands.plan(night | {"hours": 0.05}, Watch())
    assert (plan.steps, plan.too_little_time) == (plan.official_guide.steps, "")
    assert "needs less than the 0.05 hours given" in plan.needs_less_time


def test_with_no_length_a_plan_says_whether_a_night_will_do(night, pace):
    assert "A night of 8 hours is too little" in commands.plan(night, Watch()).too_little_time
    assert not commands.plan(night | {"steps": 10**5}, Watch()).too_little_time
    pace(30)
    assert not commands.plan(night, Watch()).too_little_time


def test_measuring_held_out_songs_is_counted_against_the_hours(night):
    plan = commands.plan(night | {"hours": 2, "holdout": 4, "accumulate": 1}, Watch())
    assert plan.steps == 200 - 6 * 16 - 1, "six measurements of 32 forward passes, and the saves"
    assert "Measuring takes 48% of the time" in plan.too_little_time


@pytest.mark.slow
def test_int8_leaves_time_for_the_last_measurement_and_the_slower_closing_check(job, tmp_path, monkeypatch):
    clock, real = watch.now.__self__, AceStep.losses

    def losses(self, draws):
        in_int8 = any(layer.int8 for layer in frozen_layers(self.blocks()).values())
        monkeypatch.setattr(clock, "_active", clock.now() + (100 if in_int8 else 200))
        return real(self, draws)

    monkeypatch.setattr(AceStep, "losses", losses)
    values = {"steps": None, "hours": 1, "accumulate": 1, "validate_every": 1000, "validation_levels": [0.3, 0.7]}
    began = watch.now()
    train_here(**job | values | {"precision": "int8"}, out=tmp_path / "run")
    assert 3200 < watch.now() - began <= 3600
