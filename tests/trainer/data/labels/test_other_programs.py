"""What other trainers, transcribers and downloaders save: only words are sung, and only a description is the prompt."""

import pytest
from PIL import Image

from tests.trainer.data.folders import fill, labels_of, reasons, scan, song, warned, write_with_av
from tests.trainer.data.tunes import tune
from woodshed_trainer.data.lyrics.reading import read_lyrics
from woodshed_trainer.data.pictures.scan import scan_pictures
from woodshed_trainer.runtime.watch import Watch

WORDS = "the kettle hums\nwe fold the map"
SHEET = f"[Verse]\n{WORDS}"
LINES = [(0.05, 0.1, "the kettle hums"), (0.15, 0.25, "we fold the map")]
LRC = "[00:00.05]the kettle hums\n[00:00.10]\n[00:00.15]we fold the map\n[00:00.25]"
SEGMENTS = [{"start": start, "end": end, "text": f" {text}"} for start, end, text in LINES]
TTML = (
    '<?xml version="1.0"?>\n<tt xmlns="http://www.w3.org/ns/ttml" xmlns:m="http://www.w3.org/ns/ttml#metadata">'
    '<head><m:title>Kettle</m:title></head><body><div begin="0.05">\n'
    '<p begin="0.05" end="0:00.1"><span>the</span> <span>ket</span><span>tle</span><br/>hums'
    '<span m:role="x-translation">der Kessel summt</span></p>\n'
    '<p begin="00:00:00.150" dur="100ms">we fold\n   the map</p></div></body></tt>'
)
PIANO = {"caption": "soft piano"}


def sung(lyrics):
    return {"lyrics": lyrics, "instrumental": False}


def times(lines):
    return [(line.start, line.end, line.text) for line in lines]


def tagged(path, **tags):
    return write_with_av(path, tune(0.3), 22_050, path.suffix[1:], tags=tags)


@pytest.mark.parametrize("family", ["acestep", "stable_audio"])
@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        (
            "a.txt",
            f"# saved\nCaption: soft piano\nSeed: 4\nBPM: 70\nkey: Em\nsignature: 3/4\nlyrics:\n{SHEET}\nkey: lost",
            PIANO | {"bpm": 70, "keyscale": "E minor", "timesignature": "3"} | sung(f"{SHEET}\nkey: lost"),
        ),
        ("a.txt", "caption: soft piano\ngenre:\nis_instrumental: true\nlyrics:", PIANO | {"instrumental": True}),
        ("a.txt", "caption: soft\npiano\nbpm: 70", {"caption": "soft\npiano", "bpm": 70}),
        ("a.txt", f"Title: Kettle\nTags: soft piano\nPrompt: {SHEET}", PIANO | sung(SHEET)),
        ("a.txt", f"Title: Kettle\nKey: G\n\n{SHEET}", {"keyscale": "G major"} | sung(SHEET)),
        ("a.txt", SHEET, sung(SHEET)),
        ("a.json", {"tags": "soft piano", "prompt": SHEET}, PIANO | sung(SHEET)),
        ("a.json", {"id": 7, "metadata": {"tags": "soft piano", "prompt": SHEET}}, PIANO | sung(SHEET)),
        ("a.json", {"tags": "soft piano", "prompt": ""}, PIANO),
        ("a.json", {"tags": "favourite", "prompt": "soft piano"}, PIANO),
        ("t.csv", f'file,tags,prompt\na.wav,soft piano,"{SHEET}"', PIANO | sung(SHEET)),
        ("a.json", {"text": "soft piano"}, PIANO),
        ("a.caption", "<b>drums</b> enter at 1:30.5", {"caption": "<b>drums</b> enter at 1:30.5"}),
        ("a.json", {"key": "F#", "scale": "minor"}, {"keyscale": "F# minor"}),
        ("a.json", {"key": "G major", "mode": "minor"}, {"keyscale": "G major"}),
        ("t.csv", "File,Key,Mode\na.wav,Bb,0", {"keyscale": "Bb minor"}),
        ("t.csv", "File,Lyrics\na.wav," + SHEET.replace("\n", "\\n"), sung(SHEET)),
        ("a.lyrics.txt", "<i>it&#39;s</i> R&B<br>\n1 < 2 &not &amp; so<BR />on", sung("it's R&B\n1 < 2 &not & so\non")),
        ("a.lyrics.txt", f"Lyrics: Ana Roe\nMusic: Bo\n\n{WORDS}", sung(WORDS)),
        ("a.lyrics.txt", f"Lyrics: {WORDS}", sung(WORDS)),
        ("a.lyrics.txt", "AC\\nDC\nplays", sung("AC\\nDC\nplays")),
        ("a.lyrics.txt", f"作词：某人\n{WORDS}\n\nProduced by Ana Roe", sung(WORDS)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_gives_what_its_writer_meant(tmp_path, family, name, content, labels):
    found = scan(fill(tmp_path, {"a.wav": None, name: content}), family)
    assert labels_of(found.items[0]) == labels
    assert not warned(found, name, "not used")


@pytest.mark.parametrize(
    "text",
    [
        "Chorus: all of us\nthe door: left open",
        "Key: under the stone\nTempo: of my heart",
        "Ana: hello\nBo: goodbye\nGenre: only a word",
        "Music: my only friend\nwritten by the rain",
        "work is\n9:00 -> 5:00\nall week\nand more",
        "10:30 and the train is late\nstill here",
        '["Hush" she said]\nand so we did',
    ],
)
def test_lyrics_that_only_resemble_something_else_stay(tmp_path, text):
    assert scan(fill(tmp_path, {"a.wav": None, "a.txt": text})).items[0].lyrics == text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", {"text": WORDS, "segments": SEGMENTS, "language": "en"}),
        ("a.json", {"text": WORDS, "chunks": [{"timestamp": line[:2], "text": line[2]} for line in LINES]}),
        ("a.json", SEGMENTS),
        ("all.jsonl", {"file": "a.wav", "text": WORDS, "segments": SEGMENTS}),
        ("a.tsv", "start\tend\ttext\n50\t100\tthe kettle hums\n150\t250\twe fold the map\n"),
        ("a.txt", "0.05\t0.05\tVerse\n0,05\t0,1\tthe kettle hums\n\\\t100\t900\n0.15\t0.25\twe fold the map"),
        ("a.txt", "[00:00.050 --> 00:00.100]  the kettle hums\n[00:00:00.150 --> 00:00:00.250] we fold the map"),
        ("a.txt", "[0.05s -> 0.10s] the kettle hums\n[0.15s -> 0.25s] we fold the map"),
        ("a.json", {"lyrics": LRC.replace("kettle", "\x1b[38;5;71mkettle\x1b[0m")}),
        ("a.TTML", TTML),
        ("a.lrc", LRC.replace("]the", "]v1: <00:00.05>the").replace("]we", "]F:we")),
        ("a.lrc", f"{LRC}\n[00:00.05]水壶在响\n[00:00.15]我们折起地图"),
        ("a.lrc", f"[00:00.00]Kettle - Ana\n[00:00.00]作曲 : 某人\n[00:00.01]琵琶：某人\n[00:00.02]Mixer: Bo\n{LRC}"),
        ("a.lrc", f"[00:00.00]Lyrics by：Ana\n{LRC}\n[00:00.28]Music : Bo Lund"),
        (
            "a.srt",
            "1\n0:00,05 --> 0:00,1\nthe kettle hums\n水壶在响\n\n2\n0:00,15 --> 0:00,25\nwe fold the map\n地图",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_timed_words_are_lyrics_and_never_the_prompt(tmp_path, name, content):
    (item,) = scan(fill(tmp_path, {"a.wav": None, name: content}), "stable_audio").items
    assert (times(item.lines), item.lyrics.removeprefix("[Verse]\n"), item.caption) == (LINES, WORDS, None)


def test_a_transcript_gives_its_language_and_yields_to_typed_lyrics(tmp_path):
    transcript = {"text": WORDS, "segments": SEGMENTS, "language": "english"}
    files = {"a.wav": None, "a.json": transcript, "a.txt": WORDS, "b.wav": None, "b.json": transcript}
    heard, typed = scan(fill(tmp_path, files | {"b.lyrics.txt": "the cattle come"}), "stable_audio").items
    assert (heard.prompt, heard.language, typed.lyrics) == ("music", "en", "the cattle come")


def test_a_segment_with_no_time_is_named(tmp_path):
    found = scan(fill(tmp_path, {"a.wav": None, "a.json": [SEGMENTS[0], SEGMENTS[1] | {"start": None}]}))
    assert warned(found, "a.json", "times in line 2")


def test_a_tag_is_cleaned_as_a_file_is(tmp_path):
    tagged(tmp_path / "a.flac", lyrics=TTML)
    assert times(scan(tmp_path).items[0].lines) == LINES


@pytest.mark.parametrize("blank", [" \n", ""], ids=["vtt", "converted"])
def test_rolling_captions_give_each_line_as_often_as_it_is_sung(blank):
    lines = ["carry on", "carry on", "[Music]", "drift home"]
    text = ""
    for second, line in enumerate(lines):
        above = f"{lines[second - 1]}\n" if second else blank
        text += f"00:0{second}.000 --> 00:0{second}.990\n{above}{line.replace(' ', '<00:00.100><c> ')}\n\n"
        text += f"00:0{second}.990 --> 00:0{second + 1}.000\n{line}\n{blank}\n"
    found = read_lyrics(text, pytest.fail).lines
    assert [(line.start, line.text) for line in found] == [(0, "carry on"), (1, "carry on"), (3, "drift home")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("00:01.000 --> 00:02.000\nla\n\n00:02.000 --> 00:03.000\nla", "la\nla"),
        ("[00:01.00]one\n[00:01.00]two\n[00:02.00]three\n[00:03.00]four", "one\ntwo\nthree\nfour"),
        ("[00:00.00]one\n[00:00.00]two", "one\ntwo"),
        ("[00:01.00]one\n[00:02.00]Producer: call me\n[00:03.00]two", "one\nProducer: call me\ntwo"),
        ("[00:01.00]don&apos;t\n[00:02.00]♪ Instrumental ♪\n[00:03.00]stop", "don't\n[Instrumental]\nstop"),
    ],
)
def test_sung_rows_are_not_taken_for_repeats_translations_or_credits(text, words):
    assert read_lyrics(text, pytest.fail).text == words


def test_a_file_in_a_named_language_yields_to_the_plain_one(tmp_path):
    found = scan(fill(tmp_path, {"a.wav": None, "a.lrc": LRC, "a.zh.lrc": "[00:00.05]水壶在响"}))
    assert found.items[0].lyrics == WORDS
    assert warned(found, "a.lrc over a.zh.lrc")


@pytest.mark.parametrize(
    "text",
    [
        "[ti:Kettle]\n[au: Instrumental]",
        "[00:00.00]♫ instrumental ♫",
        "[00:00.00]作曲 : 某人\n[00:00.10]此歌曲为纯音乐",
    ],
)
def test_a_notice_that_there_are_no_words_marks_an_instrumental(tmp_path, text):
    found = scan(fill(tmp_path, {"a.wav": None, "a.lrc": text}))
    assert (found.items[0].instrumental, found.items[0].lines) == (True, None)
    assert not warned(found, "a.lrc")


@pytest.mark.parametrize("family", ["acestep", "stable_audio"])
@pytest.mark.parametrize(
    "text",
    [
        '{"lrc": "[00:00.05]the kettle hums\\n[00:00.15]we fold the map"}',
        "['the kettle hums', 'we fold the map']",
        "<song><line>the kettle hums</line></song>",
        "0:00:00.050,0:00:00.100\nthe kettle\nhums",
        "[50,50]the (50,20)kettle (70,30)",
        "0.05;0.10;the kettle hums\n0.15;0.25;we fold the map",
        "0:01\nthe kettle hums\n0:02\nwe fold the map",
        '<!DOCTYPE tt [<!ENTITY a "la">]><tt><body><p begin="1">&a;</p></body></tt>',
        TTML[:-9],
    ],
    ids=lambda text: text[:12],
)
def test_text_for_a_program_is_named_and_not_taught(tmp_path, family, text):
    found = scan(fill(tmp_path, {"a.wav": None, "a.txt": text}), family)
    assert labels_of(found.items[0]) == {}
    assert warned(found, "a.txt", "not used")


@pytest.mark.parametrize(("kind", "codec"), [(0, "latin-1"), (1, "utf-16")])
@pytest.mark.parametrize(
    "pieces",
    [
        {10: "Pa", 50: "per", 100: " boats", 150: "\nDrift", 200: " home"},
        {10: "Pa", 50: "per ", 100: "boats\r\n", 150: "Drift ", 200: "home"},
        {10: "Paper boats", 150: "Drift home"},
    ],
)
def test_synchronised_syllables_join_into_their_lines(tmp_path, pieces, kind, codec):
    end = b"\0" * (kind + 1)
    timed = b"".join(text.encode(codec) + end + time.to_bytes(4) for time, text in pieces.items())
    content = bytes([kind]) + b"eng\2\1" + end + timed
    frame = b"SYLT" + len(content).to_bytes(4) + b"\0\0" + content
    path = song(tmp_path / "a.mp3")
    path.write_bytes(b"ID3\3\0\0\0\0" + bytes(divmod(len(frame), 128)) + frame + path.read_bytes())
    lines = scan(tmp_path).items[0].lines
    assert [(line.start, line.text) for line in lines] == [(0.01, "Paper boats"), (0.15, "Drift home")]


@pytest.mark.parametrize(
    ("trigger", "prompt"), [("kettles", "soft piano by kettles, slow"), (None, "soft piano by , slow")]
)
def test_the_trigger_takes_the_place_that_is_marked_for_it(tmp_path, trigger, prompt):
    found = scan(fill(tmp_path, {"a.wav": None, "a.caption.txt": "soft piano by [trigger], slow"}), trigger=trigger)
    assert found.items[0].prompt == prompt
    assert warned(found, "no trigger", "a.wav") == (trigger is None)


@pytest.mark.parametrize(
    ("tag", "genre"),
    [*((tag, None) for tag in ("Other", "unknown genre", "(255)", "12", "Entertainment")), ("(80)", "Folk")],
)
def test_a_genre_tag_that_says_nothing_is_absent(tmp_path, tag, genre):
    tagged(tmp_path / "a.flac", genre=tag)
    found = scan(tmp_path)
    assert found.items[0].genre == genre
    assert warned(found, "their genre", "a.flac (Folk)") == bool(genre)


@pytest.mark.parametrize(
    ("stem", "files", "instrumental"),
    [
        ("Kettle (Instrumental)", {}, True),
        ("Kettle [inst.]", {}, True),
        ("Instrumental in My Fall", {}, False),
        ("Kettle (Instrumental)", {"Kettle (Instrumental).txt": WORDS}, False),
    ],
)
def test_a_name_that_ends_in_instrumental_outranks_only_the_tags(tmp_path, stem, files, instrumental):
    tagged(tmp_path / f"{stem}.flac", lyrics=WORDS)
    (item,) = scan(fill(tmp_path, files)).items
    assert (item.instrumental, item.lyrics) == (instrumental, None if instrumental else WORDS)


@pytest.mark.parametrize("data", [".", "list.m3u"])
def test_a_file_that_is_not_read_is_named_with_what_to_do(tmp_path, data):
    unread = {"album.cue": "split it", "a.en.ass": "as LRC", "a.yaml": ".caption.txt", "a - lyrics.pdf": ".lyrics.txt"}
    others = dict.fromkeys(("a.jpg", "a.wav.asd", "rider.pdf"), "x")
    fill(tmp_path, {"songs/a.wav": None, "songs/list.m3u": "a.wav", "labels/a.qrc": "x"})
    found = scan(fill(tmp_path / "songs", unread | others) / data, labels=tmp_path / "labels")
    assert all(warned(found, name, remedy) for name, remedy in (unread | {"a.qrc": "as LRC"}).items())
    assert not any(warned(found, name) for name in others)


def test_masks_are_left_out_unless_a_run_began_with_them(tmp_path):
    masks = ["kite-masklabel.png", "kite-masklabel2.png"]
    for name in ("kite.jpg", *masks):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    found = scan_pictures(tmp_path, 1, Watch())
    assert ([item.name for item in found.items], list(reasons(found))) == (["kite.jpg"], masks)
    assert len(scan_pictures(tmp_path, 1, Watch(), kept=masks).items) == 3
