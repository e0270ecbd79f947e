"""The sheet in a LABELS folder keeps whatever is written into it."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from woodshed_schemas.userfiles.labels.sheet import Sheet
from woodshed_schemas.userfiles.labels.tables import read_table
from woodshed_schemas.userfiles.labels.text import plain
from woodshed_schemas.userfiles.labels.values import read_labels

TEXTS = st.lists(st.sampled_from([*"=+-@'\",;|\t\n a夜"]), max_size=8).map("".join).filter(str.strip)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(TEXTS, min_size=1, max_size=3))
def test_any_text_comes_back_as_it_was_and_is_never_a_formula(captions):
    sheet = Sheet()
    for number, caption in enumerate(captions):
        sheet.set(f"{number}.wav", "caption", caption)
    text = plain(sheet.as_text())
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in csv.reader(io.StringIO(text)) for cell in row)
    assert [dict(row)["Caption"] for _, row in read_table(text, pytest.fail)] == [one.strip() for one in captions]
    assert Sheet(text).as_text() == sheet.as_text()


def test_a_guess_is_listed_until_its_cell_is_set_again():
    sheet = Sheet("File,Caption\na.wav,")
    sheet.set("a.wav", "caption", "draft", guessed=True)
    sheet.set("a.wav", "bpm", 90.0, guessed=True)
    assert sheet.as_text() == 'File,Caption,Guessed,BPM\r\na.wav,draft,"Caption, BPM",90\r\n'
    sheet.set("./a.wav", "caption", "mine")
    assert sheet.guessed("a.wav") == {"bpm"}


@pytest.mark.parametrize(
    ("use", "spellings"),
    [
        ("yes", ["Yes", True, 1.0, "train"]),
        ("no", ["NO", False, "0", "skip"]),
        ("held out", ["held out", "Held-Out", "holdout", "held_out"]),
        (None, ["", "N/A"]),
    ],
)
def test_spellings_of_use_read_alike(use, spellings):
    assert {read_labels([("Use", one)], pytest.fail).get("use") for one in spellings} == {use}


def test_an_x_may_be_a_tick_or_a_cross():
    said = []
    assert read_labels([("Use", "x")], said.append) == {}
    assert "yes, no or held out" in said[0]
