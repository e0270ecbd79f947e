"""Leaving files out by pattern, length, label and playlist."""

import shutil
import subprocess
import unicodedata

import pytest
from PIL import Image

from tests.support import no_hub
from tests.trainer.data.folders import fill, reasons, scan, song, warned
from woodshed.cli.parser import parse
from woodshed.tools import Toolbox
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.userfiles.walking import confinement
from woodshed_trainer.data.catalogue.skips import Skips
from woodshed_trainer.data.scan import usable
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch


def names(found):
    return [item.name for item in found.items]


def left_out(found):
    return {skipped.name: skipped.left_out_by for skipped in found.skipped}


@pytest.mark.skipif(not shutil.which("git"), reason="git is what the patterns are compared with")
@pytest.mark.parametrize(
    "patterns",
    [
        "Stems", "/Stems/", "*.wav !Stems/", "Stems/ !keep.wav", "Stems/* !Stems/keep.wav", "Stems/** !Stems/keep.wav",
        "* !*/ !*.flac", "* !*.flac", "/* !/A/ A/Stems", "**/sub/*", r"\[x\]*", "stems", "?.wav", "b.flac/",
        "#x *.flac",
    ],
)  # fmt: skip
def test_patterns_leave_out_what_git_would(tmp_path, patterns):
    files = ["a.wav", "Stems/x.wav", "Stems/keep.wav", "Stems/sub/y.flac", "A/Stems/z.wav", "A/b.flac", "A/[x]c.wav"]
    fill(tmp_path, dict.fromkeys(files, b"") | {".gitignore": "\n".join(patterns.split())})
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    git = ["git", "-c", "core.ignoreCase=false", "-c", "core.excludesFile=", "check-ignore", "--stdin"]
    ignored = subprocess.run(git, cwd=tmp_path, input="\n".join(files), text=True, capture_output=True).stdout
    assert list(filter(Skips(patterns.split()).reason, files)) == ignored.split()


def test_what_is_skipped_is_listed_and_never_opened_and_its_labels_draw_no_warning(tmp_path):
    accented = unicodedata.normalize("NFD", "Démos, old")
    files = {"a.wav": None, "Stems/b.wav": b"junk", "Stems/b.txt": "x", f"{accented}/c.wav": b"junk", "old.csv": "?"}
    fill(tmp_path, files | {"all.csv": "File,Caption\na,jazz\nStems/b.wav,bass"})
    found = scan(tmp_path, skip=["Stems/", "Démos, old", "old.csv"])
    assert (names(found), found.warnings) == (["a.wav"], [])
    assert left_out(found) == dict.fromkeys(("Stems/b.wav", f"{accented}/c.wav", "old.csv"), "skip")
    assert reasons(found)["Stems/b.wav"] == "it matches --skip Stems/"


def test_a_pattern_that_does_nothing_is_named_with_its_likely_cause(tmp_path):
    fill(tmp_path, {"a.wav": None, "Stems/b.wav": b"", "Old/c.wav": b""})
    found = scan(tmp_path, skip=["stems", r"Old\c.wav", "Old/", "c.wav", "!Old/c.wav"])
    assert sum("matches no file" in warning for warning in found.warnings) == 3
    assert warned(found, "--skip stems", "as in Stems/b.wav")
    assert warned(found, r"Old\c.wav", "with / between folders")
    assert warned(found, "!Old/c.wav", "skip folder/*")
    with pytest.raises(SettingsError, match=r"skip can't take 'Stems\\\\'"):
        scan(tmp_path, skip="Stems\\")


def test_the_flag_is_repeated_and_a_comma_is_part_of_a_pattern(tmp_path):
    fill(tmp_path, {"a.wav": b"", "job.toml": 'data = "."\nskip = "a, b"\nlabels = "L"', "L/x": b""})
    assert parse("inspect", ["x", "--skip", "a, b", "--skip", "*.mp3"])["skip"] == ["a, b", "*.mp3"]
    given = parse("inspect", ["--config", str(tmp_path / "job.toml")])
    settings = resolve_settings({name: given[name] for name in ("data", "skip", "labels")}, no_hub)
    assert (settings.skip, settings.labels) == (("a, b",), tmp_path / "L")


def test_pictures_are_skipped_by_pattern_too(tmp_path):
    for name in ("keep.png", "draft.png"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    found = commands.inspect({"data": tmp_path, "skip": "draft*"}, Watch())
    assert (names(found), left_out(found), found.warnings) == (["keep.png"], {"draft.png": "skip"}, [])


def test_training_notes_once_what_was_left_out_by_length_and_label(tmp_path):
    for name, seconds in {"a.wav": 1, "b.wav": 1, "kick.wav": 0.3}.items():
        song(tmp_path / name, seconds)
    fill(tmp_path, {"junk.wav": b"?", "all.csv": "File,Caption,Use\na,x,yes\nb,x,held out\nkick,x,\njunk,x,no"})
    events = []
    found = usable(resolve_settings({"data": tmp_path, "min_seconds": 1}, no_hub), Watch(events.append))
    assert [(item.name, item.use) for item in found.items] == [("a.wav", "yes"), ("b.wav", "held out")]
    assert left_out(found) == {"junk.wav": "use", "kick.wav": "min_seconds"}
    assert [event.message for event in events if event.event != "phase"] == ["Left out, as asked: junk.wav, kick.wav."]


def test_inspect_says_that_exclude_means_layers(tmp_path):
    found = commands.inspect({"data": fill(tmp_path, {"Stems/a.wav": None}), "exclude": "Stems"}, Watch())
    assert warned(found, "--exclude Stems", "layers", "--skip")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    files = dict.fromkeys(
        ("Album/01 Café.wav", "Album/02 Tide.wav", "Album/03 Rain.wav", "Live/100% #1.wav", "B/x.wav")
    )
    table = "File,Caption\n01 Café,jazz\n02 Tide,waves\n03 Rain,drops"
    return fill(
        tmp_path_factory.mktemp("library"), files | {"Album/all.csv": table, "Live/100% #1.caption.txt": "loud"}
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Album/01 Café.wav\nLive/100% #1.wav\nAlbum/01 Café.wav", "utf-8"),
        ("#EXTM3U\r\n#EXTINF:1,A - B\r\nAlbum\\01 Café.wav\r\n\r\n# mine\r\n.\\Live\\100% #1.wav \r\n", "utf-8-sig"),
        ("#EXTM3U\r{root}/Album/01 Cafe\u0301.wav\r{root}/Live/100% #1.wav\r", "utf-8"),
        ("Album/01%20Caf%C3%A9.wav\n{url}/Live/100%25%20%231.wav", "ascii"),
        ('"D:\\Music\\Album\\01 Café.wav"\nfile:///D:/Music/Live/100%25%20%231.wav', "utf-16"),
        ("album/01 café.WAV\nLive/", "utf-8"),
    ],
    ids=["plain", "Windows", "Music", "VLC", "another computer", "typed"],
)
def test_a_playlist_gives_its_songs_and_their_labels_however_it_was_saved(library, text, encoding):
    (playlist := library / "best.M3U8").write_bytes(text.format(root=library, url=library.as_uri()).encode(encoding))
    found = commands.inspect({"data": playlist}, Watch())
    assert {item.name: item.caption for item in found.items} == {
        "Album/01 Café.wav": "jazz",
        "Live/100% #1.wav": "loud",
    }
    assert found.skipped == []
    assert [warning.partition(",")[0] for warning in found.warnings] == [
        "No lyrics were found for Album/01 Café.wav and 1 more"
    ]


def test_a_playlist_names_each_entry_that_it_cannot_use(library, tmp_path, monkeypatch):
    away = song(tmp_path / "away.wav")
    entries = ["Album/02 Tide.wav", "Album/03 Rain.wav", "Album/gone.wav", "https://example.invalid/a.mp3", str(away)]
    playlist = fill(library, {"best.m3u": "\n".join(entries)}) / "best.m3u"
    assert names(scan(playlist, skip="*Rain*")) == [away.as_posix(), "Album/02 Tide.wav"]
    for name, value in confinement([library]).items():
        monkeypatch.setenv(name, value)
    found = scan(playlist)
    expected = dict(zip(entries[2:], ("no such file", "an address", "outside the folders"), strict=True))
    assert names(found) == entries[:2]
    assert reasons(found).keys() == expected.keys()
    assert all(words in reasons(found)[name] for name, words in expected.items())


@pytest.mark.parametrize(
    ("content", "cause"),
    [("#EXTM3U\n", "names no song"), (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not plain text")],
    ids=["empty", "binary"],
)
def test_a_playlist_of_nothing_is_refused(tmp_path, content, cause):
    with pytest.raises(SettingsError, match=cause):
        scan(fill(tmp_path, {"a.m3u": content}) / "a.m3u")


@pytest.mark.slow
def test_an_assistant_chooses_files_and_names_labels_within_its_folders(tmp_path):
    files = dict.fromkeys(("songs/a.wav", "songs/b.wav")) | {"labels/labels.csv": "File,Caption\na,jazz"}
    with Toolbox(tmp_path / "runs", allow=[fill(tmp_path / "allowed", files)]) as toolbox:
        result = toolbox.call("inspect_data", {"data": "songs", "labels": "labels", "skip": ["b.*"]})
        refusal = toolbox.call("inspect_data", {"data": "songs", "labels": str(tmp_path)})
    assert ([item["caption"] for item in result["items"]], result["skipped_count"]) == (["jazz"], 1)
    assert refusal["argument"] == "labels"
