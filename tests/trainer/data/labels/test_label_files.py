"""However a label file was saved, it reads like a clean one or says what is wrong."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trainer.data.folders import fill, labels_of, scan, warned
from woodshed_schemas.userfiles.labels.text import Unreadable
from woodshed_schemas.userfiles.labels.values import read_labels
from woodshed_trainer.data.labels.typed_json import parse_json

LYRICS = "[Verse]\nla la là\n“déjà” vu"
TABLE = 'File,Caption,BPM,Key\nÜber.wav,"café jazz, brushed",120.5,F#m\n'
ROW = {"caption": "café jazz, brushed", "bpm": 120.5, "keyscale": "F# minor"}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_reads_alike_without_a_warning(tmp_path, encoding, ending):
    text = unicodedata.normalize("NFD", LYRICS + " \n").replace("\n", ending)
    found = scan(fill(tmp_path, {"a.wav": None, "a.txt": text.encode(encoding), "a.caption.txt": "jazz"}))
    assert (found.items[0].lyrics, found.warnings) == (LYRICS, [])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("live rock, “big” room", "cp1252"),
        ("Größe, ¿qué? it’s ação – 5°", "cp1252"),
        ("café crème, piano", "cp1252"),
        ("naïve folk", "cp1252"),
        ("lo-fi — mellow", "cp1252"),
        ("安静的钢琴曲", "gb18030"),
        ("安靜的鋼琴曲", "big5"),
        ("тихое пианино", "koi8-r"),
        ("café jazz, très doux", "mac-roman"),
        ("夜のピアノ", "cp932"),
        ("тихая музыка для вечера, фортепиано и голос", "cp1251"),
        ("安静的钢琴曲，适合夜晚一个人慢慢地听", "gb18030"),
        ("轻快的民谣吉他", "gb18030"),
        ("輕快的民謠吉他", "big5"),
        ("грустный вальс", "koi8-r"),
    ],
)
def test_a_legacy_encoding_is_read_and_the_guess_is_named(tmp_path, text, encoding):
    found = scan(fill(tmp_path, {"a.wav": None, "a.caption.txt": text.encode(encoding)}))
    assert found.items[0].caption == text
    assert warned(found, "a.caption.txt", encoding, "save it as UTF-8")


@pytest.mark.parametrize(("appended", "said"), [("café\n", "it is not UTF-8"), ("café", "damaged UTF-8")])
def test_a_file_in_two_encodings_draws_a_warning(tmp_path, appended, said):
    found = scan(fill(tmp_path, {"a.wav": None, "a.txt": "déjà là\n".encode() + appended.encode("cp1252")}))
    assert warned(found, "a.txt", said, "as UTF-8")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", TABLE),
        ("T.CSV", "\ufeffMy album;;\r\n\r\nFILE;caption;Bpm;KEY\r\nüBER.WAV;café jazz, brushed;120,5;f♯ Minor\r\n;;;"),
        ("t.tsv", "file name\tdescription\ttempo (BPM)\tkeyscale\nÜber\tcafé jazz, brushed\t120.5 bpm\t11A"),
        ("t.csv", 'sep=,\nKey , File , BPM , Caption,\nFis-Moll , .\\Über.wav , "120,5" , "café jazz, brushed" ,'),
        ("t.csv", unicodedata.normalize("NFD", TABLE)),
        ("t.csv", TABLE.replace("Über", "C:\\Users\\me\\Music\\Über")),
        ("t.txt", "File\tCaption\tBPM\tKey\r\nÜber.wav\tcafé jazz, brushed\t1.205E+02\tF#m".encode("utf-16")),
        ("labels/t.csv", TABLE),
        ("t.jsonl", json.dumps({"file_name": "Über.wav", **ROW})),
        ("t.json", [{"file": "Über.wav", **ROW}]),
        ("über.JSON", {"Caption": ROW["caption"], "BPM": "120.5", "Key": "F sharp minor"}),
        ("Über.wav.json", ROW),
    ],
)
def test_the_same_labels_read_alike_in_every_shape(tmp_path, name, content):
    found = scan(fill(tmp_path, {"Über.wav": None, name: content}))
    assert (labels_of(found.items[0]), found.warnings) == (ROW, [])


def test_quotes_in_a_cell_stay_text_and_swallow_no_row(tmp_path):
    table = 'File,Caption\na.wav,"Big" room\nb.wav,"never closed\nc.wav,"two\nlines, ""quoted"""\nd.wav,=1+1'
    found = scan(fill(tmp_path, {"a.wav": None, "b.wav": None, "c.wav": None, "d.wav": None, "t.csv": table}))
    assert [item.caption for item in found.items] == ['"Big" room', '"never closed', 'two\nlines, "quoted"', "=1+1"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", "File,Caption,BPM\na.wav,jazz, brushed,120", "line 2 has more cells"),
        ("t.csv", "a.wav,jazz", "no header row"),
        ("t.csv", "File,Caption", "no usable row"),
        ("t.csv", "File,Style,BPM\na.wav,jazz,", "not used: 'Style'"),
        ("t.csv", "File,Caption\ngone.wav,jazz", "gone.wav (t.csv, line 2)"),
        ("t.csv", "File,Caption\n,jazz", "no name"),
        ("t.csv", "File,Meter\na.wav,03-Apr", "into a date"),
        ("t.csv", "File,Key\na.wav,AM", "major or minor"),
        ("t.csv", "File,BPM\na.wav,1.200", "10 to 999"),
        ("t.xlsx", b"PK", "save it as CSV"),
        ("a.odt", "la", "plain text"),
        ("a.txt", "{\\rtf1 la}", "not plain text"),
        ("a.txt", "", "empty"),
        ("a.txt", "la " * 7_000, "20,000 characters"),
        ("a.txt", "la " * 400_000, "1 MiB"),
        ("a.notes.txt", "jazz", "match no song"),
        ("b.json", {"caption": "jazz"}, "match no song"),
        ("a.json", {"captoin": "jazz", "bpm": None}, "did you mean caption?"),
        ("a.json", {"song": {"caption": "jazz"}}, "holds no labels"),
        ("a.json", {"caption": {"text": "jazz"}}, "plain text"),
        ("a.json", '{"caption": "a "big" room"}', "line 1, column 17"),
        ("a.json", '{"caption": "the "#1" hit",\n"bpm": 90}', "not valid JSON"),
        ("a.json", '{"caption": "cut off', "not valid JSON"),
        ("a.json", '{"bpm": 120,5}', "not valid JSON"),
        ("a.json", "[" * 100_000, "too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_not_used_is_named(tmp_path, name, content, words):
    found = scan(fill(tmp_path, {"a.wav": None, name: content}))
    assert labels_of(found.items[0]) == {}
    assert warned(found, name, words), found.warnings


TEXTS = st.lists(st.sampled_from([*" ,:{}[]\"'\\\n/#*“”a夜", "```", "true"]), max_size=8).map("".join)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TEXTS, TEXTS | st.integers() | st.lists(TEXTS, max_size=2), min_size=1), st.data())
def test_mending_commas_never_alters_a_string(fields, data):
    commas = st.sampled_from(["", " ", "\n", ",", ",,", " , // note\n"])
    pairs = [f"{json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items()]
    text, warnings = "{" + "".join(pair + data.draw(commas) for pair in pairs) + ",}", []
    assert parse_json(text, warnings.append) == fields
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{caption: 'say \"hi\", }', instrumental: True}", {"caption": 'say "hi", }', "instrumental": True}),
        ("{“caption”: “it's late”}", {"caption": "it's late"}),
        ('```json\n{"lyrics": "AC\\DC\\none\ntwo"}\n```', {"lyrics": "AC\\DC\none\ntwo"}),
        (r'{"audio_path": "C:\new\Music\a.wav"}', {"audio_path": r"C:\new\Music\a.wav"}),
    ],
)
def test_other_slips_between_strings_are_mended(text, value):
    assert parse_json(text, lambda problem: None) == value


def test_a_missing_bracket_is_not_guessed():
    with pytest.raises(Unreadable, match="line 2"):
        parse_json('{"caption": "jazz",\n"bpm": 1', lambda problem: None)


@pytest.mark.parametrize(
    ("label", "value", "spellings"),
    [
        ("keyscale", "A minor", ["Am", "am", "a min", "A MINOR", "a-Moll", "8A", "1m", "Amin."]),
        ("keyscale", "Bb major", ["Bb", "bb", "B♭ maj", "B flat major", "BB MAJOR", "B-Dur", "6B"]),
        ("keyscale", "B minor", ["bm", "h-moll", "10A"]),
        ("keyscale", "D dorian", ["d Dorian"]),
        ("timesignature", "6", [6, 6.0, "6/8", "6 / 8", "６"]),
        ("bpm", 90.0, [90, "90,0", "90 BPM", "~90", "９０"]),
        ("language", "en", ["EN", "English", "eng", "en-GB"]),
        ("instrumental", False, [False, "FALSE", "no", 0]),
        ("genre", "jazz, soul", [["jazz", "soul"]]),
        ("bpm", None, [None, "", "N/A", 0, float("nan")]),
    ],
)
def test_spellings_of_one_value_read_alike(label, value, spellings):
    assert [read_labels([(label, one)], pytest.fail).get(label) for one in spellings] == [value] * len(spellings)
