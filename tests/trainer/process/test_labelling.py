"""`woodshed label`, and reading its folder back."""

import csv
import json
import unicodedata

import pytest
from openpyxl import Workbook

from tests.host.cli.support import call
from tests.support import contents
from tests.trainer.data.folders import fill, labels_of, reasons, scan, warned
from tests.trainer.data.tunes import tune
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.userfiles.labels.sheet import editing, mirrored
from woodshed_trainer.data.songs.audio import write_audio
from woodshed_trainer.data.songs.estimates import can_estimate
from woodshed_trainer.process import labelling
from woodshed_trainer.runtime.watch import Stop, Watch

DECOMPOSED = unicodedata.normalize("NFD", "live/Über.wav")


@pytest.fixture
def data(tmp_path):
    files = {
        "-intro.wav": None,
        "-intro.json": {"caption": '=1+1, "big"\nroom', "bpm": 120.5, "key": "F#m", "meter": "3/4"},
        " 夜.wav": None,
        " 夜.lyrics.txt": "[Verse]\nla la",
        DECOMPOSED: None,
        "t.csv": "File,Genre,Language\nÜber,'@home,English",
    }
    return fill(tmp_path / "songs", files)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels"


def label(data, out, watch=None, **settings):
    return labelling.command({"data": data, "out": out, "time_lyrics": False, **settings}, watch or Watch())


def rows(out):
    with (out / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def by_name(found):
    return {item.name: labels_of(item) for item in found.items}


@pytest.mark.slow
def test_the_command_writes_a_sheet_that_reads_back_as_the_same_labels(data, out, capsys):
    before = contents(data)
    result = call(capsys, "label", data, "--out", out, "--no-time-lyrics")
    assert result.code == 0 and "Wrote 3 new rows" in result.out
    assert contents(data) == before
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows(out) for cell in row.values())
    assert [row["Key"] for row in rows(out)] == ["", "F# minor", ""]
    found = json.loads(call(capsys, "inspect", data, "--labels", out, "--json").out)
    assert found["items"][1]["sources"]["bpm"] == "-intro.json"
    again = scan(data, labels=out)
    assert by_name(again) == by_name(scan(data))
    assert not warned(again, "labels.csv")


def test_an_unedited_copy_yields_to_its_source_and_an_edited_cell_does_not(data, out):
    label(data, out)
    with editing(out, print) as sheet:
        sheet.set("-intro.wav", "bpm", 77)
    fill(data, {"-intro.json": {"caption": "rewritten", "bpm": 99}})
    item = scan(data, labels=out).items[1]
    assert (item.caption, item.bpm, item.keyscale) == ("rewritten", 77, "F# minor")
    label(data, out)
    assert (rows(out)[1]["Caption"], rows(out)[1]["BPM"]) == ("rewritten", "77")


def test_labelling_again_changes_nothing(data, out):
    label(data, out)
    before = contents(out)
    assert label(data, out).added == 0
    assert contents(out) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_new_song_is_added_and_all_that_the_owner_typed_is_kept(tmp_path, out, encoding):
    data = fill(tmp_path / "songs", {"a.wav": None, "a.json": {"caption": "old", "bpm": 90}, "new/b.wav": None})
    fill(data, {"new/b.json": {"caption": "rock", "genre": "Other"}})
    typed = "My list;;;;\r\nNotes;File;Caption;BPM;Genre\r\nask Sam;a.wav;café crème, piano;;\r\n;new/;;;soul\r\n"
    fill(out, {"labels.csv": (typed + ";gone.wav;kept;;\r\n").encode(encoding)})
    assert label(data, out).added == 1
    written = (out / "labels.csv").read_bytes().decode("utf-8-sig").splitlines()
    but_for_the_marks = [line.rpartition(";")[0] for line in written]
    assert but_for_the_marks == [*typed.splitlines(), ";gone.wav;kept;;", ";new/b.wav;rock;;"]
    assert by_name(scan(data, labels=out)) == {
        "a.wav": {"caption": "café crème, piano", "bpm": 90},
        "new/b.wav": {"caption": "rock", "genre": "soul"},
    }
    assert len(list(out.glob("*.bak"))) == (encoding == "cp1252")


def test_labels_outrank_every_source_beside_the_song_and_none_removes_one(tmp_path, out):
    sample = {"audio_path": "a/song.wav", "caption": "old", "lyrics": "old", "genre": "old", "bpm": 90, "key": "C"}
    data = fill(tmp_path / "songs", {"a/song.wav": None, "b/song.wav": None, "set.json": {"samples": [sample]}})
    fill(out, {"a/song.txt": "words", "labels.csv": "File,Caption,Genre,BPM\na/,new,,\na/song.wav,,None,"})
    found = scan(data, labels=out)
    assert by_name(found) == {
        "a/song.wav": {
            "caption": "new",
            "lyrics": "words",
            "bpm": 90,
            "keyscale": "C major",
            "instrumental": False,
        },
        "b/song.wav": {},
    }
    assert not warned(found, "disagree")


def test_a_workbook_saved_from_the_sheet_wins_and_can_be_given_alone(data, out):
    label(data, out)
    with editing(out, print) as sheet:
        sheet.set("-intro.wav", "bpm", 60)
    book = Workbook()
    book.active.append(["File", "BPM"])
    book.active.append(["-intro.wav", 61])
    book.save(out / "corrected.xlsx")
    found = scan(data, labels=out)
    assert found.items[1].bpm == scan(data, labels=out / "corrected.xlsx").items[1].bpm == 61
    assert warned(found, "disagree", "corrected.xlsx, row 2 over")


def test_a_song_outside_the_data_folder_has_its_place_in_labels(tmp_path, out):
    fill(tmp_path, {"elsewhere/a.wav": None, "set/set.json": {"samples": [{"audio_path": "../elsewhere/a.wav"}]}})
    data = tmp_path / "set" / "set.json"
    label(data, out)
    (name,) = by_name(scan(data))
    place = mirrored(out, name).with_suffix(".lyrics.txt")
    fill(out, {place.relative_to(out): "la la"})
    with editing(out, pytest.fail) as sheet:
        sheet.set(name, "caption", "jazz")
    assert by_name(scan(data, labels=out)) == {name: {"caption": "jazz", "lyrics": "la la", "instrumental": False}}


def test_a_row_for_a_song_leaves_it_out_or_lets_it_back_in(data, out):
    label(data, out)
    with editing(out, pytest.fail) as sheet:
        sheet.set(".", "use", "No")
        sheet.set("-intro.wav", "use", "Held-out")
    found = scan(data, labels=out)
    assert [(item.name, item.use) for item in found.items] == [("-intro.wav", "held out")]
    assert len(reasons(found)) == 2
    assert label(data, out).added == 0


@pytest.mark.skipif(not can_estimate(), reason="sonara has no wheel for this machine")
def test_an_estimate_is_marked_and_once_deleted_stays_away(tmp_path, out):
    data = tmp_path / "songs"
    write_audio(data / "a.wav", tune(8, 120, "C major"), 22_050)
    label(data, out)
    assert (rows(out)[0]["Guessed"], rows(out)[0]["Key"]) == ("BPM, Key", "C major")
    sheet = out / "labels.csv"
    sheet.write_bytes(sheet.read_bytes().replace(b"C major", b""))
    label(data, out)
    assert rows(out)[0]["Key"] == ""
    assert labels_of(scan(data, labels=out).items[0]).keys() == {"bpm"}


def test_a_stop_leaves_the_folder_as_it_was(data, out):
    def stop_at_first_progress(event):
        assert (event.phase, event.total) == ("scan", 3)
        watch.reason = "asked"

    watch = Watch(stop_at_first_progress)
    with pytest.raises(Stop):
        label(data, out, watch)
    assert not out.exists()


def test_a_sheet_that_cannot_be_read_is_never_written_over(data, out):
    before = contents(fill(out, {"labels.csv": "-intro.wav,my caption"}))
    with pytest.raises(SettingsError, match="left as it is, since it has no header row"):
        label(data, out)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("place", "words"),
    [("songs", "among your"), ("songs/labels", "among your"), (".", "among your"), ("labels.csv", "Name a folder")],
)
def test_a_wrong_place_for_the_labels_is_refused(data, tmp_path, place, words):
    before = contents(tmp_path)
    with pytest.raises(SettingsError, match=words):
        label(data, tmp_path / place)
    assert contents(tmp_path) == before
