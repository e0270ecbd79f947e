"""The closing check of a planner that holds nothing out."""

import json

import pytest

from tests.support import train_here


@pytest.mark.slow
def test_the_export_is_checked_and_the_verdict_says_that_copies_were_not(planner_job, tmp_path):
    values = planner_job | {"holdout": 0, "steps": 1, "preview_every": 0, "device": "cpu"}
    done = train_here(**values, out=tmp_path / "run")[-1]
    assert json.loads((tmp_path / "run" / "report.json").read_text())["file_agrees"] is True
    assert "The check for copies did not run" in done.message
