import pytest

from tests.stored.make import FAMILIES, write_data
from tests.support import train_here
from tests.trainer.conftest import stop_at


@pytest.fixture(scope="session")
def stopped_run(tmp_path_factory):
    """Gives a family's run that held nothing out, had a preview at steps 1 and 2, and was stopped at step 3."""
    runs = {}

    def run_of(family):
        if family not in runs:
            folder = tmp_path_factory.mktemp(family)
            values = FAMILIES[family] | {"steps": 9, "accumulate": 1, "holdout": 0, "lr": 0.03, "device": "cpu"}
            values |= {
                "preview_every": 1,
                "preview_steps": 1,
                "save_every": 2,
                "data": write_data(folder / "d", family),
            }
            if family != "ddpm":
                values |= {"preview_seconds": 1, "trigger": "myband"}
            runs[family] = folder / "mine"
            train_here(stop_at(runs[family], 3), **values, out=runs[family])
        return runs[family]

    return run_of
