"""Labels as everyday programs save them."""

import pytest

from tests.trainer.data.folders import fill, labels_of, scan, song, warned, write_with_av
from tests.trainer.data.tunes import tune
from woodshed_trainer.data.labels.file_names import labels_in_name
from woodshed_trainer.data.labels.not_lyrics import what_else

WORDS = "the kettle hums\nwe fold the map"
PIANO = {"caption": "soft piano"}
SUNG = {"lyrics": WORDS, "instrumental": False}

# Each with what is read from it.
FILES = [
    ("metadata.jsonl", {"file_name": "a.wav", "text": "soft piano"}, PIANO),
    ("metadata.csv", "file_name,text\na.wav,soft piano", PIANO),
    ("metadata.csv", "file_name,text,caption\na.wav,la la,soft piano", PIANO),
    ("captions.json", {"a.wav": "soft piano"}, PIANO),
    ("meta.json", {"A": {"caption": "soft piano", "bpm": 70, "title": "Other"}}, PIANO | {"bpm": 70}),
    ("a.json", {"a.wav": "soft piano"}, PIANO),
    ("t.csv", "file,genre\na.wav,\"['jazz', 'lo-fi']\"", {"genre": "jazz, lo-fi"}),
    ("t.csv", "file,genre\na.wav,['jazz' \"r'n'b\"]", {"genre": "jazz, r'n'b"}),
    ("t.csv", 'file,genre\na.wav,"[""caf\\u00e9""]"', {"genre": "café"}),
    ("t.csv", "file,genre\na.wav,[]", {}),
    ("t.csv", "file,genre\na.wav,[Instrumental]", {"genre": "[Instrumental]"}),
    ("t.csv", "Title,Caption\na,soft piano", PIANO),
    ("t.csv", "File,Caption\n.,soft piano", PIANO),
    ("a.json", {"caption": " soft\xa0piano "}, PIANO),
    ("a.json", {"caption": "soft piano\0"}, PIANO),
    ("a.caption", "soft piano", PIANO),
    ("a.LYRICS", WORDS, SUNG),
    ("a.caption.txt.txt", "soft piano", PIANO),
    ("a.txt.TXT", WORDS, SUNG),
    ("a caption.txt", "soft piano", PIANO),
    ("a - Lyrics.txt", WORDS, SUNG),
    ("a (lyrics).txt.txt", WORDS, SUNG),
    *[
        ("a.lyrics.txt", mark, {"lyrics": mark, "instrumental": True})
        for mark in ("[inst]", "(Instrumental)", "INSTRUMENTAL", "Inst")
    ],
    ("a.txt", f"[Instrumental]\n{WORDS}", {"lyrics": f"[Instrumental]\n{WORDS}", "instrumental": False}),
]


@pytest.mark.parametrize(("name", "content", "labels"), FILES, ids=lambda value: str(value)[:20])
def test_a_file_gives_its_labels(tmp_path, name, content, labels):
    found = scan(fill(tmp_path, {"a.wav": None, name: content}))
    assert labels_of(found.items[0]) == labels
    assert not warned(found, name, "not used")


def test_a_trigger_reads_alike_however_its_accents_and_spaces_were_typed(tmp_path):
    assert scan(fill(tmp_path, {"a.wav": None}), trigger="cafe\u0301\xa0noir").items[0].prompt == "café noir"


def test_a_text_column_yields_to_any_other_caption(tmp_path):
    files = {"a.wav": None, "a.caption.txt": "soft piano", "metadata.csv": "file_name,text\na.wav,la la"}
    assert scan(fill(tmp_path, files)).items[0].caption == "soft piano"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("slow piano ballad", "ascii"), ("pop", "ascii"), ("тихое пианино", "koi8-r"), ("夜のピアノ", "cp932")],
)
def test_a_last_zero_byte_is_no_part_of_the_text(tmp_path, text, encoding):
    found = scan(fill(tmp_path, {"a.wav": None, "a.caption.txt": text.encode(encoding) + b"\0"}))
    assert found.items[0].caption == text


def test_utf_16_keeps_its_one_zero_byte(tmp_path):
    found = scan(fill(tmp_path, {"a.wav": None, "a.caption.txt": "\ufeff夜曲\n".encode("utf-16-le")}))
    assert found.items[0].caption == "夜曲"


@pytest.mark.parametrize(
    ("name", "codec", "tag"),
    [
        ("a.mp3", "mp3", "USLT"),
        ("a.mp3", "mp3", "lyrics-eng"),
        ("a.mp3", "mp3", "UnsyncedLyrics"),
        ("a.flac", "flac", "UNSYNCED LYRICS"),
        ("a.opus", "libopus", "LYRICS-XXX"),
        ("a.mka", "flac", "UNSYNCEDLYRICS"),
        ("a.wv", "wavpack", "unsynced lyrics"),
    ],
)
def test_lyrics_are_found_under_the_names_that_taggers_give_them(tmp_path, name, codec, tag):
    # In an MP3, PyAV 19's FFmpeg would turn these names into the standard frame, so they are put in afterwards.
    stand_in = "Q" * len(tag) if codec == "mp3" else tag
    tags = {stand_in: WORDS, "lyricist": "Nobody", "lyrics by": "Nobody"}
    path = write_with_av(tmp_path / name, tune(0.3, rate=48_000), 48_000, codec, tags=tags)
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), tag.encode(), 1))
    assert labels_of(scan(tmp_path).items[0]) == SUNG


def with_latin_1_tags(path, genre, lyrics):
    frames = {b"TCON": b"\0" + genre, b"USLT": b"\0xxx\0" + lyrics}
    body = b"".join(name + len(data).to_bytes(4) + b"\0\0" + data for name, data in frames.items())
    assert len(body) < 128  # so that its size needs no second group of seven bits
    sound = song(path).read_bytes()
    path.write_bytes(b"ID3\3\0\0" + len(body).to_bytes(4) + body + sound)


@pytest.mark.parametrize(
    ("genre", "lyrics", "encoding"),
    [
        ("民谣", "我们把地图折好\n继续向前走", "gbk"),
        ("民謠", "我們把地圖折好\n繼續向前走", "big5"),
        ("Русский рок", "мы сложили карту\nи пошли дальше", "cp1251"),
        ("Variété", "déjà vu", "utf-8"),
        ("Variété", "le café est prêt\ndéjà l'été", "latin-1"),
        ("Pop", "déjà vu", "latin-1"),
    ],
)
def test_a_tag_that_claims_latin_1_is_read_in_its_true_encoding(tmp_path, genre, lyrics, encoding):
    with_latin_1_tags(tmp_path / "a.mp3", genre.encode(encoding), lyrics.encode(encoding))
    found = scan(tmp_path)
    assert (found.items[0].genre, found.items[0].lyrics) == (genre, lyrics)
    assert warned(found, "a.mp3", "claim Latin-1") == (encoding != "latin-1")


def test_a_unicode_tag_that_looks_misread_is_left_alone(tmp_path):
    write_with_av(tmp_path / "a.mp3", tune(0.3), 22_050, "mp3", tags={"genre": "ÃñÒ¥"})
    assert scan(tmp_path).items[0].genre == "ÃñÒ¥"


@pytest.mark.parametrize(
    ("stem", "bpm", "key"),
    [
        ("loop_97_BPM_Ebm", 97, "Eb minor"),
        ("Song (F#m 140bpm)", 140, "F# minor"),
        ("92.5 BPM Cmaj", 92.5, "C major"),
        ("01.120bpm", 120, None),
        ("Track 12 BPM 140", 140, None),
        ("8A - 124bpm", 124, "A minor"),
        ("pad_128_Fm", 128, "F minor"),
        ("90bpm_keys_Am", 90, "A minor"),
        ("Sonata in A minor", None, "A minor"),
        ("jam, key of C", None, "C major"),
        ("Take B 120bpm", 120, None),
        ("Who I Am 120bpm", 120, None),
        *[(title, None, None) for title in ("I Am the Sea", "A Minor Incident", "Go Get 'Em", "Ab Initio", "Demo 2A")],
        *[(title, None, None) for title in ("120-140bpm", "90bpm to 140bpm", "Ebm to Gm", "101 Ways", "Plan B")],
    ],
)
def test_a_name_states_a_tempo_and_key_but_a_title_does_not(stem, bpm, key):
    labels = labels_in_name(stem)
    assert (labels.get("bpm"), labels.get("keyscale")) == (bpm, key)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("[Verse]\nAm F C G\nAm F C/E Gsus4", "chords"),
        ("Intro: | F#m7 | Bbmaj7 | x2\nCapo 2", "chords"),
        ("C       G\nthe kettle hums\nAm    F\nwe fold the map", "chords"),
        ("[Am]the kettle [F]hums", "chords"),
        ("e|---0---2---|\nB|---1---3---|", "chords"),
        ("vocals up 2 dB\nless reverb on the snare\nask Sam", "mix notes"),
        ("TODO: fix the click at 1:32", "mix notes"),
        ("[A]\nA boat\nAm I the one\n[B]\nBe a dear", None),
        ("it's 3:15 and I am up\nthe kettle hums\nturn the bass up\nwe fold the map\ncarry on\ncarry on\nhome", None),
        ("[Instrumental]", None),
    ],
)
def test_chords_and_mix_notes_are_told_from_lyrics(text, kind):
    assert what_else(text) == kind


def test_chords_taken_for_lyrics_are_not_used(tmp_path):
    found = scan(fill(tmp_path, {"a.wav": None, "a.txt": "Am F C G", "b.wav": None, "b.txt": WORDS}))
    assert warned(found, "look like chords", ": a.wav;")
    assert [item.lyrics for item in found.items] == [None, WORDS]


def test_mix_notes_give_way_to_the_lyrics_of_a_lower_source(tmp_path):
    sheet = "file,lyrics\na.wav,vocals up 2 dB and less reverb\n"
    found = scan(fill(tmp_path, {"a.wav": None, "a.txt": WORDS, "songs.csv": sheet}))
    assert warned(found, "look like mix notes", ": a.wav;")
    assert found.items[0].lyrics == WORDS
