"""`plan`, `prepare` and `train` are views of one resolved run."""

import pytest

from tests.support import contents, train_here
from tests.trainer.conftest import write_tune
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.settings import songs as song_settings
from woodshed_trainer.families.acestep.estimates import AceStepCosts
from woodshed_trainer.families.costs import Speeds
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import opening, resolving


@pytest.fixture
def setups(monkeypatch):
    found = []
    real = resolving.fit_to_machine

    def keep(*arguments):
        found.append(real(*arguments))
        return found[-1]

    monkeypatch.setattr(resolving, "fit_to_machine", keep)
    return found


@pytest.fixture
def asked(job, tmp_path, monkeypatch):
    """Sung songs and few hours on a slow machine, which leaves the windows to be chosen."""
    monkeypatch.setattr(song_settings, "WINDOW_SECONDS", 1)
    monkeypatch.setattr(AceStepCosts, "time_slice", lambda self, cache: Speeds(100, 100, 0, 0))
    (tmp_path / "songs").mkdir()
    for number in range(5):
        write_tune(tmp_path / "songs" / f"{number}.wav", number, seconds=2)
        (tmp_path / "songs" / f"{number}.lyrics.txt").write_text("la la")
    places = {"data": tmp_path / "songs", "out": tmp_path / "run", "cache": tmp_path / "cache"}
    left_open = {"clip_seconds": None, "accumulate": None, "holdout": None}
    return job | places | left_open | {"steps": 3, "hours": 0.25, "memory": 4, "trigger": "zz"}


def decided(setup):
    names = [item.name for item in setup.chosen.held_out]
    items = [item.model_dump() for item in setup.assignment.items]
    return setup.settings, setup.start.hardware, setup.choice, setup.fit, setup.chosen.order.per_step, names, items


def encodings(cache):
    return {path for path in contents(cache) if path.suffix == ".safetensors"}


def test_the_same_request_gets_the_same_setup_and_prepare_leaves_nothing_to_encode(asked, setups):
    plan = commands.plan(asked, Watch())
    commands.prepare(asked, Watch())
    ready = encodings(asked["cache"])
    train_here(**asked)
    planned, prepared, trained = map(decided, setups)
    assert planned == prepared == trained
    assert plan.fitted == {"sung_clip_seconds": 0}
    assert ready and encodings(asked["cache"]) == ready


@pytest.mark.parametrize("command", [commands.plan, commands.prepare, lambda values, watch: train_here(**values)])
def test_each_refuses_before_anything_is_heard_or_downloaded(command, asked, monkeypatch):
    monkeypatch.setattr(opening, "open_setup", None)
    monkeypatch.setattr("woodshed_trainer.training.session.open_setup", None)
    with pytest.raises(SettingsError, match="memory budget"):
        command(asked | {"memory": 0.1}, Watch())
