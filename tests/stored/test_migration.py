"""A stored run keeps its recipe, however it is carried on."""

import json
import shutil

import pytest

from tests.stored.make import COMMON, FAMILIES, HERE, write_data
from tests.support import no_hub, train_here
from woodshed_schemas.display.flags import read_settings_file
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import begun, continuation, resolve_settings
from woodshed_trainer.state.checkpoints import checksum, read_state
from woodshed_trainer.state.continuing import changed_settings

SONGS = {
    "timestep_sampler": "model",
    "validation_levels": (0.1, 0.3, 0.5, 0.7, 0.9),
    "default_passes": 100,
    "max_default_steps": 3000,
}
ADAPTER = {"targets": ("attention",), "dropout": 0.1}
OFFICIAL = {"adapter": "dora-rows", "schedule": "constant", "max_grad_norm": 0}
RECIPES = {
    "acestep": SONGS | ADAPTER | {"cfg_dropout_prob": 0.15, "empty_lyrics": True, "sung_clip_seconds": 0},
    "stable-audio": SONGS | OFFICIAL | {"short_window_prob": 0, "adapt_duration": True},
}


def unpacked(family, folder, version=1):
    """The stored run, and the flags that began it."""
    shutil.unpack_archive(HERE / f"format-{version}-{family}.zip", folder)
    flags = COMMON | FAMILIES[family] | {"device": "cpu", "data": write_data(folder / "data", family)}
    run = RunFolder(folder / "run")
    written = json.loads(run.settings_file.read_text())
    written["settings"] |= {"data": flags["data"], "model": flags["model"]}
    run.settings_file.write_text(json.dumps(written, default=str))
    return run, flags


def ways_of_carrying_on(run, flags):
    new = {"out": run.path.with_name("new")}
    return [
        run.read_settings(),
        continuation(run, {}, no_hub),
        continuation(run, new, no_hub),
        resolve_settings(read_settings_file(run.settings_file) | new, no_hub),
        resolve_settings(flags | {"out": run.path}, no_hub),
        resolve_settings(flags | new | {"resume_from": run.path}, no_hub),
        resolve_settings(flags | new | {"resume_from": run.checkpoint(3)}, no_hub),
    ]


@pytest.mark.parametrize("family", RECIPES)
def test_every_way_of_carrying_on_has_the_old_values(family, tmp_path):
    run, flags = unpacked(family, tmp_path)
    new = {"out": tmp_path / "new"}
    for settings in ways_of_carrying_on(run, flags):
        assert {name: getattr(settings, name) for name in RECIPES[family]} == RECIPES[family]
        assert not changed_settings(read_state(run.checkpoint(3)), settings)
    assert begun(resolve_settings(flags | {"out": run.path}, no_hub)) == run
    assert resolve_settings(flags | new, no_hub).timestep_sampler == "playback", "a new run has today's defaults"


@pytest.mark.slow
def test_a_continuation_keeps_the_history_and_may_be_given_a_new_value(tmp_path):
    run, flags = unpacked("acestep", tmp_path)
    events = train_here(**flags | {"steps": 4}, resume_from=run.path, out=tmp_path / "next")
    assert not [event.message for event in events if event.event == "warning"]
    state = read_state(tmp_path / "next" / "checkpoint-4")
    assert [measured.step for measured in state.history.measurements] == [0, 1, 2, 3, 4]
    changed = continuation(run, {"cfg_dropout_prob": 0.5, "out": tmp_path / "other"}, no_hub)
    assert changed_settings(read_state(run.checkpoint(3)), changed) == {"cfg_dropout_prob"}


def test_a_stored_default_window_does_not_become_whole_songs(tmp_path):
    run, flags = unpacked("acestep", tmp_path)
    written = json.loads(run.settings_file.read_text())
    written["settings"]["clip_seconds"] = 60.0
    run.settings_file.write_text(json.dumps(written))
    asked = resolve_settings(flags | {"clip_seconds": None, "out": run.path}, no_hub)
    assert begun(asked) == run
    assert asked.window_seconds(sung=True) == 60


def left_to_the_machine(folder):
    """The stored run of format 2, as it would lie had its two clips a step been chosen to fit its hours."""
    run, flags = unpacked("acestep", folder, version=2)
    state = run.checkpoint(3) / "state.json"
    for file in (run.settings_file, state):
        written = json.loads(file.read_text())
        written["settings"]["accumulate"] = None
        if file == state:
            written["fitted"]["accumulate"] = 2
        file.write_text(json.dumps(written))
    checksums = state.with_name("checksums.json")
    checksums.write_text(json.dumps(json.loads(checksums.read_text()) | {state.name: checksum(state)}))
    return run, flags | {"accumulate": None}


def test_an_accumulation_that_the_machine_chose_is_kept(tmp_path):
    run, flags = left_to_the_machine(tmp_path)
    for settings in ways_of_carrying_on(run, flags):
        assert (settings.accumulate, settings.targets, settings.dropout) == (2, ("attention",), 0.1)
        assert not changed_settings(read_state(run.checkpoint(3)), settings)
    losses = {str(event.global_step): event.loss for event in train_here(out=run.path) if event.event == "step"}
    assert losses == pytest.approx(json.loads((tmp_path / "losses.json").read_text()), rel=1e-4)
    assert not run.checkpoint(3).exists()
    assert run.read_settings().accumulate == 2


@pytest.mark.parametrize(("hours", "accumulate"), [(None, 4), (8, 1)])
def test_a_run_that_never_saved_keeps_the_defaults_of_its_release(tmp_path, hours, accumulate):
    run, flags = left_to_the_machine(tmp_path)
    shutil.rmtree(run.checkpoint(3))
    written = json.loads(run.settings_file.read_text())
    written["settings"] |= {"rank": 64, "hours": hours}
    run.settings_file.write_text(json.dumps(written))
    asked = resolve_settings(flags | {"rank": None, "hours": hours, "out": run.path}, no_hub)
    assert (asked.accumulate, asked.rank, asked.lr) == (accumulate, 64, flags["lr"])
    assert begun(asked) == run
