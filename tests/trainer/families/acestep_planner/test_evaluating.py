"""`evaluate` on a planner's adapter."""

import pytest

from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch


@pytest.mark.slow
def test_it_finds_what_the_run_reported_under_its_trigger(planner_run, planner_job):
    run, _ = planner_run
    report = RunFolder(run).read_report()
    answer = commands.evaluate({"adapters": [run], "data": planner_job["data"]}, Watch())
    assert (answer.base_loss, answer.adapters[0].loss) == pytest.approx((report.base_loss, report.best_loss), rel=1e-4)
