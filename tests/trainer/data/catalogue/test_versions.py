"""Which files are one song, and which don't look like songs. Most of it follows from names and lengths alone."""

import shlex
from collections import defaultdict

import numpy as np
import pytest

from tests.support import as_printed
from tests.trainer.data.folders import fill, labels_of, scan, song, warned
from woodshed_schemas.protocol.items import Item
from woodshed_trainer.data.catalogue.oddities import mark_oddities
from woodshed_trainer.data.catalogue.roles import with_roles
from woodshed_trainer.data.catalogue.skips import Skips
from woodshed_trainer.data.catalogue.suggestions import suggest
from woodshed_trainer.data.catalogue.versions import join_versions
from woodshed_trainer.data.songs.audio import write_audio

OTHERS = {"Album/02 Harbour.flac": 150, "Album/03 Kettle.flac": 260, "Album/04 Paper Boats.flac": 170}


def reviewed(root, lengths, copies=()):
    """Items by name, and the suggestions. The names in `copies` hold one recording."""
    items = [
        Item(path=str(root / name), name=name, digest=name, group=copies[0] if name in copies else name, seconds=length)
        for name, length in sorted(lengths.items())
    ]
    files = with_roles(items, root)
    mark_oddities(files)
    suggestions = suggest(items)
    join_versions(files, lambda one, other: 0)
    return {item.name: item for item in items}, suggestions


def songs(items):
    """The names of each song that has more than one."""
    groups = defaultdict(set)
    for item in items:
        groups[item.group].add(item.name)
    return sorted((names for names in groups.values() if len(names) > 1), key=min)


@pytest.mark.parametrize(
    ("name", "seconds", "looks_like"),
    [
        ("Mixes/Fantasma v3.wav", 230, None),
        ("Mixes/fantasma_MASTER_final2_24bit.wav", 201, None),
        ("Mixes/Fantasma mix 2 2024-03-05.wav", 201, None),
        ("Singles/Fantasma (Radio Edit).mp3", 140, None),
        ("Live/07 - Fantasma [Live at the Roxy].mp3", 320, None),
        ("Shop/The Band - First - 01 Fantasma.mp3", 200, None),
        ("Fantasma/Bounces/master.wav", 204, None),
        ("Fantasma (Instrumental).wav", 200, None),
        ("Mixes/Fantasma.L.wav", 200, "channel"),
        ("Fantasma - Lead Vocals.wav", 204, "stem"),
        ("Stems/Fantasma/Kick In.wav", 90, "stem"),
        ("Fantasma Stems/03 Bass.wav", 90, "stem"),
        ("Album/Stems/Fantasma_Gtr DI.wav", 90, "stem"),
        ("STEMS/drums.wav", 200, "stem"),
        ("Fantasma Project/Samples/Processed/Freeze/Freeze Bass [2024-01-05 101500].wav", 60, "project"),
        ("Logic/Fantasma.logicx/Media/Audio Files/Untitled 1#03.wav", 60, "project"),
    ],
)
def test_a_version_joins_its_song_and_no_other(tmp_path, name, seconds, looks_like):
    items, _ = reviewed(tmp_path, OTHERS | {"Album/01 Fantasma.flac": 200, name: seconds})
    assert songs(items.values()) == [{"Album/01 Fantasma.flac", name}]
    assert (items[name].version_of, items[name].looks_like) == ("Album/01 Fantasma.flac", looks_like)


@pytest.mark.parametrize(
    "lengths",
    [
        {"A/01 Intro.flac": 60, "B/01 Intro.flac": 60},
        {"A/Track 01.wav": 200, "B/Track 01.wav": 200, "A/Track 02.wav": 200},
        {"01 sketchbook.wav": 200, "02 sketchbook.wav": 200},
        {"Tapes/take 1.wav": 200, "Tapes/take 2.wav": 200},
        {"Song 1.wav": 200, "Song 2.wav": 200, "Song (3).wav": 200, "Song.wav": 200},
        {"Night.wav": 200, "Night Piano.wav": 150, "Night Guitar.wav": 110},
        {"Turn Left.wav": 200, "Turn Right.wav": 150},
        {"The Band - One (master).wav": 200, "The Band - Two (master).wav": 200},
        {"jam 2024-01-05.wav": 200, "jam 2024-02-11.wav": 200},
        {"Summer mix 1.mp3": 3600, "Summer mix 2.mp3": 3600},
        {"piano.wav": 200, "drums.wav": 200},
        {f"Funk/{instrument} {number}.wav": 60 for instrument in ("bass", "drums") for number in range(8)},
        {"One/mix.wav": 200, "Two/mix.wav": 200},
        {f"{number}/vocalise.wav": 200 for number in range(6)},
        {"Frame of Reference.wav": 200},
        {"Seeds and Stems/One.wav": 200, "Seeds and Stems/Two.wav": 200},
    ],
    ids=min,
)
def test_songs_with_like_names_stay_apart_and_draw_no_suggestion(tmp_path, lengths):
    items, suggestions = reviewed(tmp_path, OTHERS | lengths)
    assert (songs(items.values()), suggestions) == ([], [])


def test_a_version_of_a_common_title_joins_the_nearest(tmp_path):
    items, _ = reviewed(tmp_path, {"A/Intro.flac": 60, "B/Intro.flac": 60, "B/Mixes/Intro v2.wav": 60})
    assert songs(items.values()) == [{"B/Intro.flac", "B/Mixes/Intro v2.wav"}]


def test_stems_with_no_mix_are_one_song_for_each_set(tmp_path):
    sets = [{f"Stems/{title}{part}.wav" for part in ("Bass", "Drums")} for title in ("One - ", "Three/", "Two - ")]
    items, _ = reviewed(tmp_path, OTHERS | dict.fromkeys(set().union(*sets), 100))
    assert songs(items.values()) == sets


def test_a_sample_that_two_projects_share_does_not_make_them_one_song(tmp_path):
    loops = [f"{title} Project/Samples/Imported/break.wav" for title in ("Harbour", "Kettle")]
    items, _ = reviewed(tmp_path, OTHERS | dict.fromkeys(loops, 30), copies=loops)
    assert songs(items.values()) == [set(loops)]


def test_a_project_is_told_by_its_file_and_its_bounces_are_songs(tmp_path):
    lengths = dict.fromkeys(("Tide/Audio Files/Gtr_01.wav", "Tide/Bounced Files/Tide.wav", "Old/Audio/Rain.wav"), 90)
    items, _ = reviewed(fill(tmp_path, {"Tide/Tide.ptx": b""}), lengths)
    assert [items[name].looks_like for name in lengths] == ["project", None, None]


def test_the_suggested_flags_leave_out_what_they_name_and_nothing_else(tmp_path):
    odd = {
        "one-shot": {"Samples/kick.wav": 0.3, "snare.wav": 1.2},
        "stem": {"Stems/Kettle/bass.wav": 260, "-old [1]/Harbour Bass.wav": 150, "Album/Harbour Drums.wav": 150},
        "channel": {"Album/Kettle.L.wav": 260, "Album/Kettle.R.wav": 260},
        "project": {"Kettle Project/Samples/Recorded/0001 Audio.wav": 40},
        "reference": {"Album/REF famous band's hit.mp3": 190},
    }
    wanted = OTHERS | {"Kettle Project/Kettle v2.wav": 260, "Album/Talking Drums.wav": 99, "set.mp3": 7200}
    items, suggestions = reviewed(tmp_path, wanted | {name: one[name] for one in odd.values() for name in one})
    assert {one.looks_like: set(one.names) for one in suggestions} == {kind: set(odd[kind]) for kind in odd}
    for one in suggestions:
        typed = shlex.split(as_printed(one.message).partition(" would ")[0])
        assert (set(typed[::2]), typed[1::2]) == ({"--skip"}, one.skip)
        left_out = set(filter(Skips(one.skip).reason, items))
        assert left_out >= set(one.names)
        assert not left_out & wanted.keys()
    assert suggestions[2].skip == ["*.L.wav", "*.R.wav"]


@pytest.mark.parametrize(
    "lengths",
    [
        {f"hit{number}.wav": 0.3 for number in range(40)} | {"crash.wav": 3},
        {f"Stems/{title} Bass.wav": 200 for title in ("One", "Two")},
        {f"tune{number}.wav": 6 for number in range(8)} | {"set.wav": 7200},
    ],
    ids=["a sample pack", "stems alone", "short pieces and a mix"],
)
def test_what_a_folder_is_made_of_is_not_odd(tmp_path, lengths):
    assert reviewed(tmp_path, lengths)[1] == []


def test_stems_that_no_name_ties_to_a_song_join_the_one_that_they_are_heard_in(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, (5, 8_000))
    files = {"Stems/bass.wav": noise[0], "Stems/drums.wav": noise[1], "Harbour.wav": noise[3], "Tide.wav": noise[4]}
    for name, sound in (files | {"Kettle.wav": noise[:3].sum(axis=0)}).items():
        write_audio(tmp_path / name, sound, 8_000)
    assert songs(scan(tmp_path).items) == [{"Kettle.wav", "Stems/bass.wav", "Stems/drums.wav"}]


def test_a_scan_says_what_it_joined_and_can_be_told_not_to(tmp_path):
    for name in ("Song.wav", "Song.L.wav", "Song.R.wav", "Other.wav"):
        song(tmp_path / name)
    found = scan(tmp_path)
    assert [item.version_of for item in found.items] == [None, "Song.wav", "Song.wav", None]
    assert warned(found, "Song.wav (3 files)", "--no-group-versions")
    assert warned(found, "--skip '*.L.wav' --skip '*.R.wav'", "Song.L.wav, Song.R.wav")
    assert [any("stereo pair" in text for text in item.problems) for item in found.items] == [False, True, True, False]
    assert songs(scan(tmp_path, group_versions=False).items) == []


def test_what_is_no_song_is_left_out_and_listed_until_its_use_is_yes(tmp_path):
    odd = {"kick.wav": 0.2, "Refs/Hit.wav": 2, "Tide Project/Samples/Recorded/1 Audio.wav": 2}
    for name, seconds in (odd | {"Tide.wav": 2, "Rain.wav": 2}).items():
        song(tmp_path / name, seconds)
    found = scan(tmp_path)
    assert [item.name for item in found.items] == ["Rain.wav", "Tide.wav"]
    assert {skipped.name for skipped in found.skipped} == odd.keys()
    assert all(warned(found, "left out", name) for name in odd)
    fill(tmp_path, {"labels.csv": "File,Use\nkick.wav,yes\nRefs/,yes\n"})
    assert [item.name for item in scan(tmp_path).items] == ["Rain.wav", "Refs/Hit.wav", "Tide.wav", "kick.wav"]


def test_a_stem_takes_its_songs_tempo_and_key_and_a_voice_its_timed_lyrics(tmp_path):
    stems = ("Bass", "Lead Vox 2", "no_vocals")
    for name in ("Voice of Reason.wav", *(f"Stems/Voice of Reason - {stem}.wav" for stem in stems)):
        song(tmp_path / name, 2)
    music = {"bpm": 93, "keyscale": "D minor"}
    fill(tmp_path, {"Voice of Reason.json": music, "Voice of Reason.lrc": "[00:00.20]one\n[00:01.00]two"})
    fill(tmp_path, {"Stems/Voice of Reason - no_vocals.json": {"bpm": 186}})
    bass, voice, backing, whole = scan(tmp_path).items
    assert (labels_of(bass), labels_of(backing)) == (music, music | {"bpm": 186})
    assert (labels_of(voice), voice.lines) == (labels_of(whole), whole.lines)
    assert [line.text for line in voice.lines] == ["one", "two"]
