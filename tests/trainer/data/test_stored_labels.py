"""A resume tells a label that was edited from one that is only read differently."""

import json
import os
import shutil

import pytest

from tests.support import train_here
from tests.trainer.conftest import continue_into, largest_difference, named, stop_at, write_tune
from tests.trainer.data.folders import fill, scan
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Note
from woodshed_schemas.userfiles.labels import text
from woodshed_trainer.data.labels import files, format_1
from woodshed_trainer.state.checkpoints import checksums
from woodshed_trainer.state.continuing import labels_digest

pytestmark = pytest.mark.slow


CAPTION = "тихое пианино"


def as_format_1(run):
    (state,) = run.glob("checkpoint-*/state.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"labels": None}))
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


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def run(request, misread, tmp_path):
    """With its own copy of the songs, newer than its checkpoint."""
    run = shutil.copytree(misread / "run", tmp_path / "run")
    if request.param == 1:
        as_format_1(run)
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


@pytest.mark.parametrize("run", [2], indirect=True)
def test_the_new_reading_can_be_asked_for(run, misread, tmp_path):
    assert said(continue_into(run, tmp_path / "next", accept_changed_data=True), "The data differs")
    assert largest_difference(tmp_path / "next", misread / "unbroken") > 0


@pytest.mark.parametrize("run", [1], indirect=True)
def test_format_1_takes_any_new_reading_of_files_older_than_itself_but_not_a_removal(run, tmp_path, monkeypatch):
    songs = tmp_path / "songs"
    for path in (songs, *songs.iterdir()):
        os.utime(path, (1000, 1000))
    (run / "events.jsonl").write_text(Note(time=2000).as_json() + "\n")
    monkeypatch.setattr(files, "read_text", lambda *given: "read in quite another way")
    (songs / "a.lyrics.txt").rename(tmp_path / "away")
    with pytest.raises(SettingsError, match=r"labels of a\.wav have changed"):
        train_here(out=run)
    (tmp_path / "away").rename(songs / "a.lyrics.txt")
    os.utime(songs, (1000, 1000))
    events = train_here(out=run)
    assert said(events, "goes on with the new reading")
    assert events[-1].event == "done"


def test_format_1_still_knows_a_caption_that_it_took_for_utf_16(tmp_path):
    data = b"slow piano ballad\0"
    read = scan(fill(tmp_path, {"a.wav": None, "a.caption.txt": data}))
    then = read.items[0].model_copy(update=dict.fromkeys(("caption", "prompt"), data.decode("utf-16-le")))
    assert format_1.former_reading(read.items[0], read, labels_digest(then)) == then
