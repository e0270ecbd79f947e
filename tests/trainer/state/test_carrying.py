"""A resume tells a label that was edited from one that is only read differently."""

import json
import shutil

import pytest

from tests.support import train_here
from tests.trainer.conftest import continue_into, largest_difference, named, stop_at, write_tune
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.userfiles.labels import text
from woodshed_trainer.state.checkpoints import checksums

CAPTION = "тихое пианино"


def without_labels(run):
    (state,) = run.glob("checkpoint-*/state.json")
    record = json.loads(state.read_text())
    for item in record["data"]["items"].values():
        item["labels"] = None
    state.write_text(json.dumps(record))
    state.with_name("checksums.json").unlink()
    state.with_name("checksums.json").write_text(json.dumps(checksums(state.parent)))


@pytest.fixture(scope="module")
def misread(job, tmp_path_factory):
    """A song, a run stopped halfway and an unbroken one, by a version that took its KOI8-R caption for cp1251."""
    folder = tmp_path_factory.mktemp("misread")
    (folder / "songs").mkdir()
    write_tune(folder / "songs" / "a.wav", 0)
    (folder / "songs" / "a.caption.txt").write_bytes(CAPTION.encode("koi8-r"))
    values = job | {"data": folder / "songs", "steps": 2, "accumulate": 1, "holdout": 0, "cfg_dropout_prob": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "decoded", lambda data: (data.decode("cp1251"), "cp1251"))
        train_here(stop_at(folder / "run", 1), **values, out=folder / "run")
        train_here(**values, out=folder / "unbroken")
    return folder


@pytest.fixture
def run(misread, tmp_path):
    """With its own copy of the songs, newer than its checkpoint."""
    run = shutil.copytree(misread / "run", tmp_path / "run")
    songs = shutil.copytree(misread / "songs", tmp_path / "songs", copy_function=shutil.copyfile)
    stored = json.loads((run / "settings.json").read_text())
    stored["settings"]["data"] = str(songs)
    (run / "settings.json").write_text(json.dumps(stored))
    return run


def said(events, words):
    return any(words in event.message for event in named(events, "warning"))


def test_a_better_reading_of_the_same_file_resumes_exactly_with_a_warning(run, misread):
    assert said(train_here(out=run), "a.wav are now read differently")
    assert largest_difference(run, misread / "unbroken") == 0


@pytest.mark.parametrize("encoding", ["koi8-r", "utf-8"])
def test_an_edited_caption_is_still_refused(run, tmp_path, encoding):
    (tmp_path / "songs" / "a.caption.txt").write_bytes("громкое пианино".encode(encoding))
    with pytest.raises(SettingsError, match=r"labels of a\.wav have changed"):
        train_here(out=run)


def test_the_new_reading_can_be_asked_for(run, misread, tmp_path):
    assert said(continue_into(run, tmp_path / "next", accept_changed_data=True), "The data differs")
    assert largest_difference(tmp_path / "next", misread / "unbroken") > 0


def test_a_run_that_stored_no_labels_takes_todays_reading_and_says_so(run):
    without_labels(run)
    events = train_here(out=run)
    assert said(events, "goes on with the new reading")
    assert events[-1].event == "done"
