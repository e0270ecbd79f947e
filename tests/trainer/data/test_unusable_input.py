"""A table that can't be read stops a run, and no playlist or pattern makes endless work."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from tests.trainer.data.folders import fill, scan, warned
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.data.catalogue import playlists, skips
from woodshed_trainer.data.catalogue.skips import Skips
from woodshed_trainer.data.labels import rows

DAMAGED = "File,Use,Caption\na.wav,no,soft\0 piano\n"


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("labels/labels.csv", DAMAGED, "labels"),
        ("labels/mine.csv", "a.wav,no", "labels"),
        ("labels/mine.ods", "PK", "labels/mine.ods"),
        ("songs/labels.xlsx", "PK", None),
        ("songs/album.csv", DAMAGED, None),
        ("songs/album.json", '[{"file": "a.wav", "use": "no"', None),
    ],
)
def test_a_table_of_labels_that_cannot_be_read_is_refused(tmp_path, name, content, labels):
    fill(tmp_path, {"songs/a.wav": None, name: content})
    with pytest.raises(SettingsError, match=name.partition("/")[2]) as refusal:
        scan(tmp_path / "songs", labels=labels and tmp_path / labels)
    assert refusal.value.argument == ("labels" if labels else "data")
    assert ("line 2 holds a zero byte" in str(refusal.value)) == (content == DAMAGED)


def test_other_tables_and_skipped_ones_stop_nothing(tmp_path):
    fill(tmp_path, {"a.wav": None, "sales.csv": "Date,Amount\n\0,4", "album.csv": DAMAGED, "labels.csv": ""})
    assert warned(scan(tmp_path, skip=["album.csv"]), "sales.csv is not used")


@pytest.mark.parametrize("text", ["#\n" * 40_001, "a/" * 40 + "a.wav", "a" * 5000], ids=["lines", "depth", "length"])
def test_a_playlist_past_a_limit_is_refused_before_any_entry_is_looked_for(tmp_path, monkeypatch, text):
    monkeypatch.setattr(playlists, "_exists", lambda *given: pytest.fail("it was looked for"))
    with pytest.raises(SettingsError, match="over the limit"):
        scan(fill(tmp_path, {"list.m3u": f"a.wav\n{text}"}) / "list.m3u")


def test_a_row_about_a_folder_counts_once_for_each_song(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_SPREAD", 3)
    with pytest.raises(SettingsError, match="over the limit of 3"):
        scan(fill(tmp_path, {"a.wav": None, "b.wav": None, "t.csv": "File,Genre\n.,jazz\n.,folk"}))


def test_a_pattern_of_many_stars_gets_its_answer():
    many = Skips(["*a" * 30 + "b"])
    assert (many.reason("a" * 200), bool(many.reason("a" * 200 + "b"))) == (None, True)
    with pytest.raises(SettingsError, match="over the limit"):
        Skips(["**/a/" * 4])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"ab***?/", "[ab]", r"\*"]), min_size=1, max_size=8).map("".join))
def test_a_pattern_matches_what_gitignore_does(pattern):
    names = ["a", "ab", "aab", "abab", "bbaab", "a*b", "a/b", "ab/ba/aab", "ba/ab"]
    usual = GitIgnoreSpec.from_lines([pattern], backend="simple")
    assert list(skips._compiled([pattern]).match_files(names)) == list(usual.match_files(names))
