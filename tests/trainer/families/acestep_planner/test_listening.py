"""A planner's run is chosen from by ear as any other is."""

import json

import numpy as np
import pytest
import soundfile
from tinytag import TinyTag

from tests.support import REFERENCE
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

pytestmark = pytest.mark.slow
QUICK = {"prompt": "tune", "seconds": 1, "steps": 1}


def test_a_planners_checkpoint_plays_as_its_adapter_does(planner_run, tmp_path):
    run, _ = planner_run
    model = REFERENCE / "acestep" / "checkpoints" / "acestep-v15-turbo"
    by_step, by_checkpoint = (
        commands.sample({"model": model, "out": tmp_path / name, **given, **QUICK}, Watch())
        for name, given in (
            ("a.flac", {"planner_adapter": run, "step": 6}),
            ("b.flac", {"planner_adapter": run / "checkpoint-6"}),
        )
    )
    assert np.array_equal(soundfile.read(by_step.path)[0], soundfile.read(by_checkpoint.path)[0])
    told = json.loads(TinyTag.get(by_checkpoint.path).comment)
    assert (told["prompt"], told["planner_adapter"], told["step"]) == ("mytag, tune", "run/checkpoint-6", 6)


def test_a_planners_step_is_compared_with_the_base_planner(planner_run, tmp_path):
    comparison = commands.compare({"run": planner_run[0], "out": tmp_path / "new", "steps_kept": [6], **QUICK}, Watch())
    base, trained = (soundfile.read(clip.path)[0] for clip in comparison.clips)
    assert not np.array_equal(base, trained)
