"""The owner of label edits, judged by what a run would be taught."""

import csv
import hashlib
import io
import shutil

import pytest
from openpyxl import Workbook

from tests.host.studio.support import write_song
from tests.support import contents, no_hub
from woodshed.jobs.edits import LabelEdits, StaleEdit, mirror
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.scan import scan
from woodshed_trainer.runtime.watch import Watch


@pytest.fixture
def album(tmp_path):
    folder = tmp_path / "music" / "album"
    for number, name in enumerate(("a.wav", "b.wav", "Live/a.wav")):
        write_song(folder / name, pitch=220 * 1.3**number)
    return folder


@pytest.fixture
def edits(tmp_path):
    return LabelEdits(tmp_path / "root")


def taught(edits, data, label="caption"):
    """Where it is not what `write_song` gave."""
    settings = resolve_settings({"data": data, "labels": edits.labels_for(data)}, no_hub)
    values = {item.name: getattr(item, label) for item in scan(settings, Watch()).items}
    return {name: value for name, value in values.items() if value not in (None, "a tune", 100)}


def as_a_spreadsheet_saves(text, name, **cells):
    rows = [row | cells if row["File"] == name else row for row in csv.DictReader(io.StringIO(text))]
    saved = io.StringIO()
    writer = csv.DictWriter(saved, {**rows[0], **cells})
    writer.writeheader()
    writer.writerows(rows)
    return saved.getvalue()


def test_the_labels_of_a_run_stay_as_they_were(edits, album):
    before = contents(album)
    assert edits.labels_for(album) is None
    edits.save(album, [{"file": "a.wav", "caption": "first", "tempo": 90, "lyrics": "low water"}])
    fixed = edits.labels_for(album)
    kept = contents(fixed)
    assert edits.labels_for(album) == fixed
    edits.save(album, [{"file": "a.wav", "caption": "second", "lyrics": "[00:00.10]high water"}])
    assert taught(edits, album) == {"a.wav": "second"} and taught(edits, album, "bpm") == {"a.wav": 90}
    assert taught(edits, album, "lyrics") == {"a.wav": "high water"}
    assert contents(fixed) == kept and contents(album) == before


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"file": "../album/c.wav"}, "no song"),
        ({"file": __file__}, "no song"),
        ({"caption": "whose?"}, "needs a `file`"),
        ({"file": "b.wav", "mood": "sad"}, "not a label"),
        ({"file": "b.wav", "bpm": 5000}, "10 to 999"),
    ],
)
def test_one_bad_record_saves_none(edits, album, record, reason):
    with pytest.raises(SettingsError, match=reason):
        edits.save(album, [{"file": "a.wav", "caption": "fine"}, record])
    assert edits.labels_for(album) is None


def test_a_stale_save_is_refused_and_any_change_is_undone(edits, album):
    first = edits.save(album, [{"file": "a.wav", "caption": "one"}, {"file": "b.wav", "caption": "one"}], seen=0)
    with pytest.raises(StaleEdit, match="'one'"):
        edits.save(album, [{"file": "a.wav", "caption": "two"}], seen=0)
    edits.save(album, [{"file": "a.wav", "caption": "two"}], seen=first)
    edits.undo(album, first)
    assert taught(edits, album) == {"a.wav": "two"}
    edits.undo(album, edits.latest())
    assert taught(edits, album) == {"a.wav": "two", "b.wav": "one"}


def test_edits_belong_to_the_song(edits, album):
    edits.save(album, [{"file": "a.wav", "caption": "mine", "lyrics": "[00:00.10]old"}])
    assert taught(edits, album.parent) == {"album/a.wav": "mine"}
    album = album.rename(album.with_name("renamed"))
    assert taught(edits, album) == {"a.wav": "mine"}
    write_song(album / "a.wav", pitch=700)  # a new export
    write_song(album / "a.wave", pitch=900)
    edits.save(album, [{"file": "a.wav", "lyrics": "new"}])
    assert taught(edits, album, "lyrics") == {"a.wav": "new"}
    (album / "a.wave").unlink()
    (album / "a.wav").unlink()
    assert taught(edits, album) == {}


def test_a_copy_does_not_take_the_edits_of_its_deleted_original(edits, album):
    shutil.copy2(album / "b.wav", album / "Live")
    edits.save(album, [{"file": "b.wav", "caption": "the spare"}])
    (album / "b.wav").unlink()
    assert taught(edits, album) == {}


def test_a_spreadsheet_brings_only_its_own_changes_and_keeps_its_formulas(edits, album):
    edits.save(album, [{"file": "a.wav", "caption": "old"}])
    sheet = edits.mirror_of(album) / "labels.csv"
    opened = sheet.read_text("utf-8-sig")
    edits.save(album, [{"file": "a.wav", "caption": "new"}, {"file": "b.wav", "caption": "=new too"}])
    sheet.write_text(as_a_spreadsheet_saves(opened, "a.wav", BPM="77", Loudness="-14", Sum="=1+1"))
    assert taught(edits, album) == {"a.wav": "new", "b.wav": "=new too"}
    assert taught(edits, album.parent, "bpm") == {"album/a.wav": 77}
    assert ",-14,=1+1" in sheet.read_text("utf-8") and "'=new too" in sheet.read_text("utf-8")


def test_a_row_whose_spaces_became_no_break_spaces_is_still_its_songs(edits, album):
    write_song(album / "low water.wav", pitch=900)
    edits.save(album, [{"file": "low water.wav", "caption": "old"}])
    sheet = edits.mirror_of(album) / "labels.csv"
    typed = {"File": "low\N{NO-BREAK SPACE}water.wav", "Caption": "by hand"}
    sheet.write_text(as_a_spreadsheet_saves(sheet.read_text("utf-8-sig"), "low water.wav", **typed), "utf-8")
    assert taught(edits, album) == {"low water.wav": "by hand"}


def test_a_spreadsheet_that_saves_during_an_edit_loses_nothing(edits, album, monkeypatch):
    edits.save(album, [{"file": "a.wav", "caption": "old"}])
    sheet = edits.mirror_of(album) / "labels.csv"
    saves = [as_a_spreadsheet_saves(sheet.read_text("utf-8-sig"), "a.wav", BPM="77")]
    fill = mirror.Mirror._fill

    def interrupted(*arguments):
        fill(*arguments)
        if saves:
            sheet.write_text(saves.pop())

    monkeypatch.setattr(mirror.Mirror, "_fill", interrupted)
    edits.save(album, [{"file": "a.wav", "caption": "new"}])
    assert (taught(edits, album), taught(edits, album, "bpm")) == ({"a.wav": "new"}, {"a.wav": 77})


def test_lyrics_can_be_changed_and_deleted_by_hand(edits, album):
    edits.save(album, [{"file": "a.wav", "lyrics": "saved"}])
    file = edits.mirror_of(album) / "a.wav.lyrics.txt"
    file.write_text("by hand")
    assert taught(edits, album, "lyrics") == {"a.wav": "by hand"}
    file.unlink()
    assert taught(edits, album, "lyrics") == {}
    for text in ("again", "and again"):
        file.unlink(missing_ok=True)
        edits.save(album, [{"file": "a.wav", "lyrics": text}])
    assert taught(edits, album, "lyrics") == {"a.wav": "and again"}


def test_another_table_does_not_hide_later_edits(edits, album):
    edits.save(album, [{"file": "a.wav", "caption": "old"}])
    (edits.mirror_of(album) / "labels.tsv").write_text("File\tCaption\na.wav\told\nb.wav\tfrom the table\n")
    edits.save(album, [{"file": "a.wav", "caption": "new"}])
    assert taught(edits, album) == {"a.wav": "new", "b.wav": "from the table"}


def test_a_workbook_saved_from_the_sheet_counts_and_reverts_no_later_edit(edits, album):
    edits.save(album, [{"file": "a.wav", "caption": "none", "bpm": 90}, {"file": "b.wav", "caption": "old", "bpm": 90}])
    folder = edits.mirror_of(album)
    workbook = Workbook()
    typed = as_a_spreadsheet_saves((folder / "labels.csv").read_text("utf-8-sig"), "b.wav", Caption="in the workbook")
    for row in csv.reader(io.StringIO(typed)):
        workbook.active.append(row)
    workbook.save(folder / "labels.xlsx")
    edits.save(album, [{"file": "a.wav", "caption": "new", "bpm": ""}])
    assert taught(edits, album) == {"a.wav": "new", "b.wav": "in the workbook"}
    assert taught(edits, album, "bpm") == {"b.wav": 90}
    edits.save(album, [{"file": "b.wav", "bpm": 80}])
    workbook.save(folder / "labels.xlsx")  # again, from a window that was open all along
    assert taught(edits, album) == {"a.wav": "new", "b.wav": "in the workbook"}
    assert taught(edits, album, "bpm") == {"b.wav": 80}


@pytest.mark.parametrize("opened_first", [".", ".."])
def test_the_edits_of_the_earlier_studio_carry_over(edits, album, opened_first):
    stored = edits.home / f"album-{hashlib.sha256(ascii((album,)).encode()).hexdigest()[:6]}"
    (stored / "Live").mkdir(parents=True)
    (stored / "labels.csv").write_text("File,Use,Caption,BPM\na.wav,,'=mine,none\nb.wav,no,,\nLive/,,on stage,\n")
    (stored / "a.lrc").write_text("[00:00.10]timed\n")
    (stored / "Live" / "a.lyrics.txt").write_text("untimed\n")
    if opened_first == "..":
        assert taught(edits, album.parent) == {"album/a.wav": "=mine"}
    assert taught(edits, album) == {"a.wav": "=mine", "Live/a.wav": "on stage"}
    assert taught(edits, album, "lyrics") == {"a.wav": "timed", "Live/a.wav": "untimed"}
    assert set(taught(edits, album, "name")) == {"a.wav", "Live/a.wav"}
    assert edits.of(album, ["a.wav"])["a.wav"]["bpm"].text == "none"
