"""Which song a label belongs to, which source wins, and the prompt that results."""

import os
import shutil

import pytest

from tests.trainer.data.folders import fill, labels_of, reasons, scan, song, warned, write_with_av
from tests.trainer.data.tunes import tune
from woodshed_schemas.errors import SettingsError


def dataset(*samples, **metadata):
    return {"metadata": metadata, "samples": list(samples)}


def test_each_source_beats_those_before_it_label_by_label(tmp_path):
    tags = {"caption": "tag", "GENRE": "Blues", "BPM": "70", "INITIALKEY": "Dm", "LANGUAGE": "deu"}
    write_with_av(tmp_path / "a.flac", tune(0.3), 22_050, "flac", tags=tags)
    files = {
        "a.txt": "plain",
        "a.lyrics.txt": "named",
        "a.caption.txt": "sidecar",
        "a.json": {"caption": "json", "bpm": 80, "keyscale": "E"},
        "t.csv": "File,Caption,BPM,Key\na.flac,table,90,",
        "set.json": dataset({"audio_path": "a.flac", "caption": "dataset", "bpm": None, "language": "unknown"}),
    }
    found = scan(fill(tmp_path, files))
    item = found.items[0]
    assert {label: (value, item.sources[label]) for label, value in labels_of(item).items()} == {
        "caption": ("dataset", "set.json, sample 1"),
        "bpm": (90, "t.csv, line 2"),
        "keyscale": ("E major", "a.json"),
        "lyrics": ("named", "a.lyrics.txt"),
        "instrumental": (False, "a.lyrics.txt"),
        "genre": ("Blues", "embedded tag"),
        "language": ("de", "embedded tag"),
    }
    assert warned(found, "disagree", "caption: a.json over a.caption.txt")


@pytest.mark.parametrize(
    ("name", "codec", "tags"),
    [
        ("a.mp3", "mp3", {"TBPM": "93", "TKEY": "Dm", "genre": "Café"}),
        ("a.m4a", "aac", {"tmpo": "93", "genre": "Café"}),
        ("a.opus", "libopus", {"bpm": "93", "genre": "Café"}),
    ],
)
def test_embedded_tags_are_read_and_a_title_is_no_caption(tmp_path, name, codec, tags):
    write_with_av(tmp_path / name, tune(0.3, rate=48_000), 48_000, codec, tags={"title": "x", "comment": "y", **tags})
    key = {"keyscale": "D minor"} if "TKEY" in tags else {}
    assert labels_of(scan(tmp_path).items[0]) == {"bpm": 93, "genre": "Café", **key}


@pytest.mark.parametrize(("family", "label"), [("acestep", "lyrics"), ("stable_audio", "caption")])
def test_a_plain_text_file_means_what_the_model_takes_it_to(tmp_path, family, label):
    found = scan(fill(tmp_path, {"v1.2 [live].wav": None, "v1.2 [live].txt": "words"}), family)
    assert (found.plain_text, getattr(found.items[0], label)) == (label, "words")
    assert warned(found, "no caption", "plain song.txt for lyrics") == (label == "lyrics")


def test_a_row_labels_one_song_or_none(tmp_path):
    table = "File,Caption\n01.wav,which?\nb\\01.wav,from b\nc/02.wav,not in a"
    songs = dict.fromkeys(["a/01.wav", "a/02.wav", "b/01.wav"])
    found = scan(fill(tmp_path, {**songs, "t.csv": table, "b/own.csv": "File,Caption\n02.wav,not in a"}))
    assert [item.caption for item in found.items] == [None, None, "from b"]
    assert warned(found, "t.csv, line 2", "a/01.wav or b/01.wav")
    assert warned(found, "match no song", "c/02.wav", "b/own.csv")


@pytest.mark.parametrize(
    ("files", "lyrics", "instrumental"),
    [
        ({}, None, None),
        ({"a.txt": "[instrumental]"}, "[instrumental]", True),
        ({"a.txt": "la", "a.json": {"instrumental": True}}, None, True),
        ({"a.json": {"is_instrumental": True, "lyrics": "la"}}, "la", False),
    ],
)
def test_lyrics_and_the_instrumental_flag_never_contradict(tmp_path, files, lyrics, instrumental):
    found = scan(fill(tmp_path, {"a.wav": None, **files}))
    assert (found.items[0].lyrics, found.items[0].instrumental) == (lyrics, instrumental)
    assert warned(found, "Marked instrumental") == ("a.json" in files)


@pytest.mark.parametrize(
    ("position", "prompts"),
    [
        (None, ["zz, jazz", "zz, rock", "zz"]),
        ("append", ["jazz, zz", "zz, rock", "zz"]),
        ("replace", ["zz", "zz", "zz"]),
    ],
)
def test_the_trigger_takes_its_place_and_the_caption_stays(tmp_path, position, prompts):
    fill(tmp_path, {"a.wav": None, "b.wav": None, "c.wav": None, "a.caption.txt": "jazz", "b.caption.txt": "zz, rock"})
    found = scan(tmp_path, trigger="zz", tag_position=position)
    assert [item.prompt for item in found.items] == prompts
    assert found.items[0].caption == "jazz"


def test_a_song_with_no_caption_is_never_prompted_by_its_name(tmp_path):
    found = scan(fill(tmp_path, {"take7.wav": None, "b.wav": None, "b.genre.txt": "soul"}), genre_ratio=50)
    assert [item.prompt for item in found.items] == ["soul", "music"]
    assert warned(found, "no caption", "take7.wav", "song.caption.txt")
    assert warned(found, "--genre-ratio changes no prompt")


def test_genre_ratio_is_exact_and_a_new_song_barely_disturbs_it(tmp_path):
    before = {}
    for count in range(1, 11):
        fill(tmp_path, {f"{count}.wav": None, f"{count}.json": {"caption": "caption", "genre": "genre"}})
        after = {item.name: item.prompt for item in scan(tmp_path, genre_ratio=30).items}
        assert sum(after[name] != prompt for name, prompt in before.items()) <= 1
        before = after
    assert list(after.values()).count("genre") == 3


@pytest.fixture
def official(tmp_path):
    folder = fill(tmp_path / "set", dict.fromkeys(f"audio/{name}.wav" for name in "abcde"))
    both = {"caption": "caption", "genre": "genre", "labeled": True}
    samples = [
        {"audio_path": str(folder / "audio/a.wav"), **both, "custom_tag": "own", "timesignature": "4"},
        {"audio_path": "audio/b.wav", **both, "prompt_override": "caption"},
        {"audio_path": "D:\\old\\place\\c.wav", **both, "genre": ""},
        {"audio_path": "audio/d.wav", "caption": "", "labeled": False},
        {"audio_path": "audio/gone.wav", **both},
    ]
    text = dataset(*samples, custom_tag="zz", tag_position="append", genre_ratio=100, all_instrumental=True)
    return fill(folder, {"set.json": text, "audio/b.bpm.txt": "99"})


def test_the_official_dataset_json_is_data(official):
    found = scan(official / "set.json")
    assert [item.prompt for item in found.items] == ["genre, own", "caption, zz", "caption, zz"]
    assert (found.items[0].instrumental, found.items[1].bpm) == (True, 99)
    assert "not labelled" in reasons(found)["audio/d.wav"]
    assert "no such file" in reasons(found)["audio/gone.wav"]
    assert found.warnings == ["set.json names other folders for these, so they were found by name: audio/c.wav."]
    overruled = scan(official / "set.json", trigger="mine", tag_position="prepend", genre_ratio=0)
    assert {item.prompt for item in overruled.items} == {"mine, caption"}


def test_a_copied_folder_uses_its_own_songs_with_its_dataset_json(official, tmp_path):
    found = scan(shutil.copytree(official, tmp_path / "copy"))
    assert [(item.name[6], item.prompt) for item in found.items] == [
        ("a", "genre, own"),
        ("b", "caption, zz"),
        ("c", "caption, zz"),
        ("e", "music"),
    ]


def test_a_missing_song_does_not_take_the_place_of_its_namesake(tmp_path):
    samples = [{"audio_path": f"/old/{album}/01.wav", "caption": album} for album in "ab"]
    found = scan(fill(tmp_path, {"a/01.wav": None, "set.json": dataset(*samples)}) / "set.json")
    assert [item.caption for item in found.items] == ["a"]
    assert "no such file" in reasons(found)["/old/b/01.wav"]


@pytest.mark.parametrize("content", ["{", {"caption": "jazz"}])
def test_other_json_is_refused_as_data(tmp_path, content):
    with pytest.raises(SettingsError, match=r"x\.json"):
        scan(fill(tmp_path, {"x.json": content}) / "x.json")


@pytest.fixture
def leaky(tmp_path):
    outside = fill(tmp_path / "data-not", {"linked.wav": None, "named.wav": None, "secret.txt": "secret"})
    fill(outside, {"named.txt": "secret", "album/x.wav": None})
    data = fill(tmp_path / "data", {"a.wav": None, "set.json": dataset({"audio_path": "../data-not/named.wav"})})
    for name, target in (("linked.wav", "linked.wav"), ("a.txt", "secret.txt"), ("album", "album")):
        (data / name).symlink_to(outside / target)
    return data


def test_what_leads_outside_the_folder_is_named(leaky):
    found = scan(leaky)
    assert len(found.items) == 4
    assert warned(found, "outside the data folder", "linked.wav", "named.wav", "a.txt", "album/x.wav")


def test_nothing_outside_the_allowed_folders_is_read(leaky, monkeypatch):
    monkeypatch.setenv("WOODSHED_READABLE", os.path.realpath(leaky))
    found = scan(leaky)
    assert [item.name for item in found.items] == ["a.wav"]
    assert ["allows" in reason for reason in reasons(found).values()] == [True, True]
    assert warned(found, "not read", "a.txt", "album")
    named = scan(leaky / "set.json")
    assert named.items == []
    assert "secret" not in found.model_dump_json() + named.model_dump_json()


def test_too_many_songs_are_refused_before_any_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr("woodshed_trainer.data.songs.folder.MAX_SONGS", 2)
    for name in "abc":
        song(tmp_path / "data" / f"{name}.wav")
    with pytest.raises(SettingsError, match="limit of 2 songs"):
        scan(tmp_path / "data", cache=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()
