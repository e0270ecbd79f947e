"""A catalogue as a musician keeps it, from `inspect` to the export of a middle step."""

import shutil

import pytest
from safetensors.torch import load_file

from tests.support import contents, train_here
from tests.trainer.conftest import continue_into, largest_difference, named, stop_at
from tests.trainer.data.folders import fill, song
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.state.checkpoints import read_state

ALBUM = [f"Albums/First/{name}.flac" for name in ("01 Fantasma", "02 Harbour", "03 Kettle", "04 Tide", "05 Rain")]
MIXES = ["Mixes/Fantasma v2.wav", "Mixes/Harbour (master).mp3"]
ODD = [
    "Mixes/Fantasma.L.wav",
    "Mixes/Fantasma.R.wav",
    "Stems/Fantasma/Bass.wav",
    "Stems/Fantasma/Drums.wav",
    "Kettle Project/Samples/Processed/Freeze/Freeze Keys.wav",
    "References/A Famous Song.mp3",
]
KICKS = ["Samples/kick.wav", "Samples/snare.wav"]
SHEET = "File,Use,Caption\n01 Fantasma,held out,ghostly\n05 Rain,no,wet\n"


@pytest.fixture(scope="module")
def journey(job, tmp_path_factory):
    """Its folder, the catalogue's files beforehand, the settings that followed from `inspect`, and the run's events."""
    folder = tmp_path_factory.mktemp("journey")
    for name in (*ALBUM, *MIXES, *ODD, *KICKS):
        song(folder / "Music" / name, 0.3 if name in KICKS else 2)
    fill(folder, {"Music/Kettle Project/Kettle.als": b"", "labels/labels.csv": SHEET})
    before = contents(folder / "Music")
    settings = job | {"data": folder / "Music", "labels": folder / "labels", "holdout": None, "accumulate": 2}
    settings |= {"steps": 4, "validate_every": 2, "preview_every": 2, "preview_steps": 1, "preview_seconds": 0.2}
    suggestions = commands.inspect(settings, Watch()).suggestions
    settings["skip"] = [pattern for suggestion in suggestions for pattern in suggestion.skip]
    return folder, before, settings, train_here(**settings, out=folder / "run")


@pytest.mark.slow
def test_a_catalogue_goes_from_inspect_to_an_exported_middle_step_and_stays_as_it_was(journey, tmp_path):
    folder, before, settings, events = journey
    assert {skipped.name for skipped in commands.inspect(settings, Watch()).skipped} == {*ODD, *KICKS, ALBUM[4]}
    record = read_state(folder / "run" / "checkpoint-4")
    assert record.held_out == [ALBUM[0], MIXES[0]]
    assert {probe.item for probe in record.history.probes} == {ALBUM[0]}
    assert record.history.uses == dict.fromkeys(ALBUM[2:4], 2) | dict.fromkeys((ALBUM[1], MIXES[1]), 1)
    assert any("Training on 3, and holding out 1" in event.message for event in named(events, "note"))

    train_here(stop_at(tmp_path / "halfway", 2), **settings, out=tmp_path / "halfway")
    sources = {"middle": (folder / "run", 2), "last": (folder / "run", 4), "stopped": (tmp_path / "halfway", 2)}
    exported = {}
    for name, (run, step) in sources.items():
        out = tmp_path / f"{name}.safetensors"
        commands.run("export", {"run": run, "step": step, "target": "comfyui", "out": out}, Watch())
        exported[name] = {key: tensor.tolist() for key, tensor in load_file(out).items()}
    assert exported["stopped"] == exported["middle"] != exported["last"]
    assert contents(folder / "Music") == before


@pytest.fixture
def moved(journey, tmp_path):
    """A copy of the catalogue and its labels, with a run that was stopped after a step."""
    for name in ("Music", "labels"):
        shutil.copytree(journey[0] / name, tmp_path / "old" / name)
    places = {"data": tmp_path / "old/Music", "labels": tmp_path / "old/labels", "out": tmp_path / "old/run"}
    train_here(stop_at(places["out"], 1), **journey[2] | places | {"preview_every": 0})
    return (tmp_path / "old").rename(tmp_path / "new")


@pytest.mark.slow
def test_a_run_that_moved_with_its_labels_keeps_its_versions_and_history(journey, moved, monkeypatch):
    monkeypatch.setattr("woodshed_trainer.data.songs.scan.join_versions", lambda files, likeness: None)
    events = train_here(out=moved / "run")
    assert [event.global_step for event in named(events, "validation")] == [2, 4]
    assert largest_difference(moved / "run", journey[0] / "run") == 0


@pytest.mark.slow
def test_another_choice_of_files_or_of_the_split_continues_in_a_new_folder(moved):
    (moved / "labels/labels.csv").write_text(SHEET + "04 Tide,held out,\n")
    with pytest.raises(SettingsError, match=r"the `use` of Albums/First/04 Tide\.flac has changed"):
        train_here(out=moved / "run")
    continue_into(moved / "run", moved / "next", skip=["Samples/"], steps=2)
    record = read_state(moved / "next" / "checkpoint-2")
    assert record.data.items.keys() == {*ALBUM[:4], *MIXES, *ODD[:4]}
    assert set(record.held_out) == {ALBUM[0], MIXES[0], *ODD[:4], ALBUM[3]}


@pytest.mark.slow
def test_a_run_that_began_with_a_reference_track_goes_on_with_it(job, tmp_path, monkeypatch):
    for name in (*ALBUM[:2], ODD[5]):
        song(tmp_path / "Music" / name, 2)
    settings = job | {"data": tmp_path / "Music", "holdout": 0, "steps": 2, "out": tmp_path / "run"}
    with monkeypatch.context() as patch:
        patch.setattr("woodshed_trainer.data.songs.scan.LEFT_OUT", ())
        train_here(stop_at(tmp_path / "run", 1), **settings)
    assert train_here(out=tmp_path / "run")[-1].event == "done"
    assert ODD[5] in read_state(tmp_path / "run" / "checkpoint-2").data.items
