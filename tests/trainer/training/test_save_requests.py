"""What the trainer does for `job.save()`."""

import pytest

from tests.support import train_here
from tests.trainer.conftest import largest_difference, named
from woodshed_schemas.runs.folder import RunFolder


@pytest.mark.slow
def test_a_request_is_answered_by_one_checkpoint_and_changes_no_weight(job, unbroken, tmp_path):
    run = RunFolder(tmp_path / "run")

    def ask_twice(event):
        if event.event == "step" and event.global_step == 2:
            run.save_request("one").touch()
            run.save_request("another").touch()

    events = train_here(ask_twice, **job, out=run.path)
    assert [event.global_step for event in named(events, "checkpoint")] == [2, 6]
    assert not run.save_requests()
    assert largest_difference(run.path, unbroken[0]) == 0
