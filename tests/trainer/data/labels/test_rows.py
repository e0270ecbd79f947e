"""Rows that go by a title or a folder, and tables in workbooks."""

import datetime

import pytest
from openpyxl import Workbook

from tests.trainer.data.folders import fill, labels_of, scan, warned, write_with_av
from tests.trainer.data.tunes import tune
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.data.labels import workbooks


def captions(found):
    return {item.name: item.caption for item in found.items}


def test_a_title_matches_by_tag_or_by_name_without_the_track_number(tmp_path):
    titles = {
        "01 Fantasma.wav": "FANTASMA",
        "1-02. Deja vu.wav": "Déjà vu?",
        "Band - Album - 03 Home.wav": "Home",
        "A4_paper_boats.wav": "Paper Boats",
        "99 Balloons.wav": "99 Balloons",
    }
    table = "Title,Caption\n" + "".join(f"{title},{name}\n" for name, title in titles.items())
    fill(tmp_path, {**dict.fromkeys(titles), "t.csv": table + "Night Bus,final.flac\nGone,x"})
    write_with_av(tmp_path / "final.flac", tune(0.3), 22_050, "flac", tags={"title": "Night Bus"})
    found = scan(tmp_path)
    assert captions(found) == {name: name for name in (*titles, "final.flac")}
    assert warned(found, "match no song", ": Gone (t.csv, line 8);")


def test_a_title_that_two_songs_have_labels_neither_unless_the_table_is_one_album_s(tmp_path):
    songs = dict.fromkeys(["live/01 Home.wav", "studio/07 Home.wav"])
    found = scan(fill(tmp_path, {**songs, "t.csv": "Title,Caption\nHome,x", "live/t.csv": "Title,Caption\nHome,live"}))
    assert captions(found) == {"live/01 Home.wav": "live", "studio/07 Home.wav": None}
    assert warned(found, "t.csv, line 2", "live/01 Home.wav or studio/07 Home.wav")


def test_a_no_break_space_in_a_row_or_in_a_files_name_is_a_space(tmp_path):
    songs = dict.fromkeys(["02 Tide.wav", "Memo 9.41\u202fAM.wav", "a b.wav", "a\xa0b.wav"])
    table = "File,Caption\n02\xa0Tide.wav,pasted\nMemo 9.41 AM,typed\na b.wav,plain\na\xa0b.wav,no-break"
    found = scan(fill(tmp_path, {**songs, "t.csv": table}))
    assert captions(found) == dict(zip(songs, ["pasted", "typed", "plain", "no-break"], strict=True))


def test_a_file_column_counts_before_a_title(tmp_path):
    table = "Title,File,Caption\na,b.wav,jazz\na,,rock"
    assert captions(scan(fill(tmp_path, {"a.wav": None, "b.wav": None, "t.csv": table}))) == {
        "a.wav": "rock",
        "b.wav": "jazz",
    }


def test_a_folder_s_row_labels_its_songs_and_the_more_particular_source_wins(tmp_path):
    songs = dict.fromkeys(["live.wav", "live/a.wav", "live/b.wav", "live/c.wav", "live/Encore/d.wav", "e.wav"])
    table = "File,Caption\nlive/a.wav,own row\nencore,inner\nlive/,outer\n.,all\n..,above"
    found = scan(fill(tmp_path / "data", {**songs, "t.csv": table, "live/b.caption.txt": "own file"}))
    assert captions(found) == {
        "e.wav": "all",
        "live.wav": "all",
        "live/Encore/d.wav": "inner",
        "live/a.wav": "own row",
        "live/b.wav": "own file",
        "live/c.wav": "outer",
    }
    assert not warned(found, "disagree")
    assert warned(found, "match no song", ": .. (t.csv, line 6);")


def test_a_folder_s_name_that_occurs_twice_is_not_guessed(tmp_path):
    found = scan(fill(tmp_path, {"a/demos/1.wav": None, "b/demos/2.wav": None, "t.csv": "File,Caption\ndemos,x"}))
    assert set(captions(found).values()) == {None}
    assert warned(found, "a/demos or b/demos")


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_workbook_reads_like_a_csv(tmp_path):
    book = workbook(
        ["My album"],
        [],
        ["Title", "Caption", "Genre", "BPM", "Meter", "Instrumental"],
        [1979, " café jazz_x000D_\nbrushed ", "jazz", 120.5, 3, True],
        ["b", "'=1+1", None, "90", None, False],
    )
    book.active.merge_cells("C4:C5")
    book.active["A900"].number_format = "@"
    book.create_sheet("Second").append(["File", "Key"])
    book["Second"].append(["b.wav", "Am"])
    book.create_sheet("Old").append(["File", "Key"])
    book["Old"].append(["b.wav", "C"])
    book["Old"].sheet_state = "hidden"
    book.save(fill(tmp_path, {"01 1979.wav": None, "b.wav": None, "~$t.xlsx": b"lock"}) / "t.xlsx")
    found = scan(tmp_path)
    assert [labels_of(item) for item in found.items] == [
        {"caption": "café jazz\nbrushed", "genre": "jazz", "bpm": 120.5, "timesignature": "3", "instrumental": True},
        {"caption": "=1+1", "genre": "jazz", "bpm": 90, "keyscale": "A minor", "instrumental": False},
    ]
    assert (found.items[1].sources["keyscale"], found.warnings) == ("t.xlsx, row 2 of Second", [])


@pytest.mark.parametrize(
    ("header", "cell", "words"),
    [
        ("Meter", datetime.date(2024, 3, 4), "into a date"),
        ("Caption", "=A1", "cell B2 has no result"),
        ("Caption", "#REF!", "cell B2 has no result"),
        ("Mood", "sad", "no header row"),
    ],
)
def test_what_a_workbook_does_not_give_is_named(tmp_path, header, cell, words):
    workbook(["File", header], ["a.wav", cell]).save(fill(tmp_path, {"a.wav": None}) / "t.xlsx")
    found = scan(tmp_path)
    assert labels_of(found.items[0]) == {}
    assert warned(found, "t.xlsx", words)


def test_a_workbook_too_large_to_open_is_named(tmp_path, monkeypatch):
    workbook(["File", "Caption"], ["a.wav", "jazz"]).save(fill(tmp_path, {"a.wav": None}) / "t.xlsx")
    monkeypatch.setattr(workbooks, "MAX_TABLE", 1000)
    assert warned(scan(tmp_path), "t.xlsx", "over the limit")


@pytest.mark.parametrize(("limit", "value"), [("MAX_CELLS", 5), ("MAX_ROWS", 2), ("MAX_CHARACTERS", 150)])
def test_a_workbook_of_labels_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value):
    rows = [["File", "Caption"], *[["a.wav", "jazz " * 20]] * 2]  # the text is stored once, and counts twice
    workbook(*rows).save(fill(tmp_path, {"a.wav": None}) / "t.xlsx")
    monkeypatch.setattr(workbooks, limit, value)
    with pytest.raises(SettingsError, match=f"over the limit of {value} "):
        scan(tmp_path)
