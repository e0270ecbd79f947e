"""A planner's run is chosen from by ear as any other is."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from tinytag import TinyTag

from tests.support import REFERENCE, no_hub
from tests.trainer.families.acestep_planner.support import BASE, PLANNER
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_sample
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

QUICK = {"prompt": "tune", "seconds": 1, "steps": 1}


@pytest.mark.slow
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


def test_a_runs_plans_are_rendered_by_the_variant_that_made_its_codes(planner_run, tmp_path):
    run = shutil.copytree(planner_run[0], tmp_path / "run")
    stored = run / "settings.json"
    turbo = str(BASE.with_name("acestep-v15-turbo"))

    def resolved(trained_with, **given):
        record = json.loads(stored.read_bytes())
        record["settings"]["codes_model"] = trained_with
        stored.write_text(json.dumps(record))
        return resolve_sample({"out": tmp_path / "a.wav", **given}, no_hub)

    assert resolved(turbo, planner_adapter=run).model == turbo
    assert resolved(turbo, planner=PLANNER, planner_adapter=run / "best").model == turbo
    assert resolved(turbo, planner_adapter=run, model=BASE).model == str(BASE)
    assert resolved(turbo, adapter=run).codes_model == turbo
    assert resolved(turbo, adapter=run, codes_model=BASE).codes_model == str(BASE)
    assert resolved(str(tmp_path / "gone"), planner_adapter=run).model == "acestep"
    with pytest.raises(SettingsError, match="leave codes_model out"):
        resolved(turbo, model=BASE, codes_model=turbo)


@pytest.mark.slow
def test_a_planners_step_is_compared_with_the_base_planner(planner_run, tmp_path):
    comparison = commands.compare({"run": planner_run[0], "out": tmp_path / "new", "steps_kept": [6], **QUICK}, Watch())
    base, trained = (soundfile.read(clip.path)[0] for clip in comparison.clips)
    assert not np.array_equal(base, trained)
