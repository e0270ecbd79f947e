import pytest

from tests.support import train_here
from tests.trainer.families.acestep_planner.support import PLANNER, write_songs


@pytest.fixture(scope="session")
def planner_job(tmp_path_factory):
    """Of three songs one is held out, and the other two make a step."""
    songs = write_songs(tmp_path_factory.mktemp("planner") / "songs")
    recipe = {"steps": 6, "accumulate": 2, "rank": 4, "lr": 2e-2, "dropout": 0.1, "cfg_dropout_prob": 0.3}
    return recipe | {"data": songs, "model": PLANNER, "trigger": "mytag", "preview_seconds": 1, "validate_every": 2}


@pytest.fixture(scope="session")
def planner_run(planner_job, tmp_path_factory):
    """Its folder and its events."""
    out = tmp_path_factory.mktemp("planner_run") / "run"
    return out, train_here(**planner_job, device="cpu", out=out)
