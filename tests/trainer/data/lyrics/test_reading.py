"""Timed lyrics as people have them."""

import math

import pytest

from tests.support import RECORDINGS, needs_recordings
from tests.trainer.data.folders import fill, scan, song, warned
from woodshed_schemas.userfiles.lyrics.lrc import as_lrc
from woodshed_schemas.userfiles.lyrics.rows import Line
from woodshed_trainer.data.lyrics.reading import read_lyrics

LRC = "[ar:Nobody]\n[00:01.00][Verse]\n[00:01.00]the kettle hums\n[00:02.50]carry on\n[00:03.00]\n"
SRT = "1\n00:00:01,000 --> 00:00:02,500\nthe kettle hums\n\n2\n00:00:02,500 --> 00:00:03,000\ncarry on\n"
LINES = [(1, 2.5, "the kettle hums"), (2.5, 3, "carry on")]


def times(lines):
    return lines and [(line.start, line.end, line.text) for line in lines]


@pytest.mark.parametrize(
    "text",
    [
        LRC,
        "[00:02.500]carry on\n[00:03]\n [0:01.0] the  kettle hums",
        "[00:01:00]the kettle hums\n[00:02:50]carry on\n[00:03:00]♪",
        "[00:00:01.00]the kettle hums\n[00:02,50]carry on\n[00:03.00][Solo]",
        "[offset:+500]\n[00:01.50]the kettle hums\n[00:03.00]carry on\n[00:03.50]",
        "[00:00.50]the kettle hums\n[00:02.00]carry on\n[00:02.50]\n[Offset: -500]",
        "[00:01.00] <00:01.00> the <00:01.20> kettle [00:02.00]hums <00:02.40>\n[00:02.50]carry on\n[00:03.00]",
        SRT,
        SRT.replace("\n\n", "\n").replace("kettle hums", "kettle\nhums"),
        SRT.replace("the kettle", '{\\an8}<font color="red">♪ the</font> <i>kettle</i>'),
        "WEBVTT\n\nNOTE by ear\n\n00:00.000 --> 00:01.000\n[Music]\n\nfirst\n00:01.000 --> 00:02.500 align:start\n"
        "<v Ana>the<00:01.200><c> kettle</c>&nbsp;hums\n\nNOTE\nagain\n\n00:02.500 --> 00:03.000\ncarry on",
    ],
)
def test_every_spelling_gives_the_same_lines(text):
    lyrics = read_lyrics(text, pytest.fail)
    assert times(lyrics.lines) == LINES
    assert [row for row in lyrics.text.split("\n") if row not in ("[Verse]", "[Solo]")] == [line[2] for line in LINES]


def test_a_row_with_several_stamps_is_sung_at_each_under_its_tag():
    lyrics = read_lyrics("[Chorus: Ana]\n[00:01.00][00:05.00]oh\n[Verse]\n[00:03.00]I <3 you", pytest.fail)
    assert lyrics.text == "[Chorus: Ana]\noh\n[Verse]\nI <3 you\n[Chorus: Ana]\noh"
    assert times(lyrics.lines) == [(1, 3, "oh"), (3, 5, "I <3 you"), (5, math.inf, "oh")]


@pytest.mark.parametrize(
    ("text", "words", "warning"),
    [
        ("Title\n[00:01.00]a\n[00:02.00]b", "a\nb", "line 1 has no time"),
        ("[00:01.00]a\nand more\n[00:02.00]b", "a and more\nb", "line 2 has no time"),
        ("[offset:soon]\n[00:01.00]a", "a", "offset 'soon'"),
        ("a\nb\n[1:20] solo\nc", "a\nb\nsolo\nc", "most of its lines have no time"),
        (SRT.replace("00:00:02,500 -->", "later -->"), "the kettle hums", "line 6"),
    ],
)
def test_what_has_no_time_is_named(text, words, warning):
    warnings = []
    assert read_lyrics(text, warnings.append).text == words
    assert [warning in said for said in warnings] == [True]


def test_plain_lyrics_stay_as_typed():
    text = "[Verse 1]\nmeet me at 10:30  --> or never\n\n[Chorus: both]\n<la> & la"
    assert read_lyrics(text, pytest.fail) == (text, None, None)


def test_a_row_repeated_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="over the limit"):
        read_lyrics("[00:01.00]" * 5000 + "la " * 5000, pytest.fail)


def test_a_written_lrc_reads_back_with_its_tags_and_spelling():
    words = "[Intro]\n[Verse]\nDéjà l'été!\nOH, oh\n\n[Chorus]\n地图\n[Outro]"
    lines = [(59.99, 61, "Déjà l'été!"), (61, 62.5, "OH, oh"), (3700, 3701, "地图")]
    written = as_lrc(words, [Line(start=start, end=end, text=text) for start, end, text in lines], {"by": "me"})
    lyrics = read_lyrics(written, pytest.fail)
    assert times(lyrics.lines) == lines
    assert lyrics.text == words.replace("\n\n", "\n")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.LRC", LRC.replace("\n", "\r\n").encode("utf-16")),
        ("a.pt-BR.srt", SRT),
        ("a.wav.vtt", "WEBVTT\n\n" + SRT.replace(",", ".")),
        ("a.txt", LRC),
        ("a.json", {"lyrics": LRC}),
    ],
)
@pytest.mark.parametrize("family", ["acestep", "stable_audio"])
def test_a_scan_finds_times_in_any_source_and_no_stamp_reaches_a_label(tmp_path, name, content, family):
    song(tmp_path / "a.wav", 3.2)
    found = scan(fill(tmp_path, {name: content}), family)
    (item,) = found.items
    assert times(item.lines) == LINES
    assert item.lyrics.removeprefix("[Verse]\n") == "the kettle hums\ncarry on"
    assert item.caption is None
    assert not warned(found, name)


def test_times_stay_with_the_same_words_from_a_higher_source_and_never_with_others(tmp_path):
    typed = "[Chorus]\nThe kettle hums,\n\nCarry on!"
    for name in "ab":
        song(tmp_path / f"{name}.wav", 3.2)
    files = {"a.srt": SRT, "a.json": {"lyrics": typed}, "b.srt": SRT, "b.json": {"lyrics": "other words"}}
    found = scan(fill(tmp_path, files))
    same, other = found.items
    assert (same.lyrics, times(same.lines)) == (typed, [(1, 2.5, "The kettle hums,"), (2.5, 3, "Carry on!")])
    assert (other.lyrics, other.lines) == ("other words", None)
    assert warned(found, "disagree", "b.wav")
    assert not warned(found, "disagree", "a.wav")


def test_the_last_line_ends_with_the_song_and_later_ones_are_reported(tmp_path):
    files = {"a.wav": None, "a.lrc": "[la:fre]\n[00:00.10]un", "b.wav": None, "b.lrc": "[00:00.10]one\n[01:00.00]two"}
    found = scan(fill(tmp_path, files))
    assert (times(found.items[0].lines), found.items[0].language) == ([(0.1, 0.3, "un")], "fr")
    assert warned(found, "b.wav", "1 of its 2 timed lines begin after it ends")


def test_stamps_do_not_count_toward_the_length_of_lyrics(tmp_path):
    stamped = "\n".join("[00:00.10]" + "<00:00.10>la " * 10 for _ in range(200))
    found = scan(fill(tmp_path, {"a.wav": None, "a.lrc": stamped, "b.wav": None, "b.lrc": "[00:00.10]" + "a" * 20_001}))
    assert [len(item.lines or ()) for item in found.items] == [200, 0]
    assert warned(found, "b.lrc", "20,000 characters")


@needs_recordings
@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        (
            "lrc",
            [
                [
                    (0.1, 0.3, "the kettle hums"),
                    (0.3, 0.5, "carry on"),
                    (0.5, 0.7, "we fold the map"),
                    (0.7, 0.85, "carry on"),
                ],
                [(0.1, 0.5, "paper boats"), (0.5, 0.9, "drift home")],
            ],
        ),
        (
            "subtitles",
            [
                [(0.05, 0.35, "paper boats & rain"), (0.45, 0.85, "drift home")],
                [(0.1, 0.4, "the kettle hums"), (0.5, 0.8, "we fold the map")],
            ],
        ),
    ],
)
def test_files_as_everyday_programs_save_them(folder, expected):
    found = scan(RECORDINGS / "ordinary" / folder)
    assert [times(item.lines) for item in found.items] == expected
    for item in found.items:
        assert item.lyrics.removeprefix("[Verse]\n") == "\n".join(line.text for line in item.lines)


@needs_recordings
def test_lyrics_in_tags_are_timed_too():
    found = scan(RECORDINGS / "ordinary" / "stamps-in-lyrics")
    assert {item.name: [(line.start, line.text) for line in item.lines] for item in found.items} == {
        "renamed.wav": [(0.15, "one green light"), (0.55, "carry on")],
        "synced.mp3": [(0.2, "paper boats"), (0.6, "drift home")],
        "tagged.flac": [(0.1, "the kettle hums"), (0.5, "we fold the map")],
    }
    assert all(item.lyrics == "\n".join(line.text for line in item.lines) for item in found.items)
