"""A label file costs work in proportion to its size, or is left out before it is parsed."""

import csv
import json

import pytest

from tests.trainer.data.folders import fill, scan, warned
from woodshed_schemas.userfiles.labels.tables import read_table


def test_rows_with_stray_quotes_are_each_read_a_few_times(monkeypatch):
    real, read = csv.reader, []

    def counting(lines, **options):
        return real((read.append(line) or line for line in lines), **options)

    monkeypatch.setattr(csv, "reader", counting)
    text = "File,Caption,Genre\n" + 's.wav,disco 12","warm mix\n' * 500
    rows = list(read_table(text, pytest.fail))
    assert [dict(row) for _, row in rows] == [{"File": "s.wav", "Caption": 'disco 12"', "Genre": '"warm mix'}] * 500
    assert len(read) < 6 * 500


def test_a_cell_of_several_lines_is_whole_after_a_stray_quote():
    text = 'File,Lyrics\na.wav,"never closed\nb.wav,plain\nc.wav,"one\ntwo"\n'
    assert [row[1][1] for _, row in read_table(text, pytest.fail)] == ['"never closed', "plain", "one\ntwo"]


@pytest.mark.parametrize(
    ("name", "start", "repeated", "limit"),
    [
        ("t.json", "[", "{}," * 7, "values and brackets"),
        ("t.jsonl", "", "{}\n" * 7, "lines"),
        ("t.csv", "Date,Amount\n", "," * 70, "cells"),
    ],
    ids=["json", "jsonl", "csv"],
)
def test_a_file_of_very_many_small_things_is_left_out_unparsed(tmp_path, monkeypatch, name, start, repeated, limit):
    fill(tmp_path, {"a.wav": None, name: start + repeated * 150_000})
    monkeypatch.setattr(json, "loads", lambda *given, **options: pytest.fail("it was parsed"))
    assert warned(scan(tmp_path, estimate=False), name, "over the limit", limit)
