import re
import shlex
from contextlib import closing
from html import unescape

import psutil
import pytest
from PIL import Image

from tests.host.cli.support import until
from tests.host.scripted import posix
from tests.host.studio.support import HOSTILE, InProcess, visiting, words, write_song
from tests.support import contents, no_hub
from woodshed.cli.parser import parse
from woodshed.studio.work.studio import Studio
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.scan import scan
from woodshed_trainer.runtime.watch import Watch


def as_the_command_line_sees(visitor, folder):
    """By the command that the page shows."""
    visitor.settle()
    command = unescape(re.search(r"<pre>(.*)</pre>", visitor.page("/songs", folder=folder))[1])
    visitor.settle()
    _, name, *flags = shlex.split(command)
    values = {name: value for name, value in parse(name, flags).items() if name != "as_json"}
    return {item.name: item for item in scan(resolve_settings(values, no_hub), Watch()).items}


@posix
def test_edits_reach_the_command_line_and_nothing_is_written_beside_the_songs(visitor, album):
    before = contents(album)
    folder = visitor.open_folder(album)
    visitor.send_form("/songs/edit", folder=folder, song="tide.wav", label="caption", value=f"={HOSTILE}")
    visitor.send_form("/songs/edit", folder=folder, everything="on", label="keyscale", value="Am")
    visitor.send_form("/songs/edit", folder=folder, everything="on", search="SIDE", label="bpm", value="none")
    visitor.send_form("/songs/edit", folder=folder, song="harbour.wav", use="no")
    seen = as_the_command_line_sees(visitor, folder)
    assert {name: (item.caption, item.keyscale, item.bpm) for name, item in seen.items()} == {
        "side b/lantern.wav": ("a tune", "A minor", None),
        "tide.wav": (f"={HOSTILE}", "A minor", 100),
    }
    page = visitor.page("/songs", folder=folder)
    assert "<img src=x" not in page and "Left out 1" in words(page)

    visitor.send_form("/songs/edit", folder=folder, song="harbour.wav", use="")
    visitor.send_form("/songs/edit", folder=folder, song="tide.wav", label="caption", value=" ")
    assert [item.caption for item in as_the_command_line_sees(visitor, folder).values()] == ["a tune"] * 3
    assert contents(album) == before


@pytest.mark.parametrize(
    ("label", "value", "reason"),
    [("keyscale", "banana", "major or minor"), ("bpm", "5000", "10 to 999"), ("caption", "a" * 20_001, "20,000")],
    ids=["key", "bpm", "caption"],
)
def test_a_value_that_training_would_not_use_is_refused_and_not_saved(visitor, album, root, label, value, reason):
    folder = visitor.open_folder(album)
    answer = visitor.send_form("/songs/edit", folder=folder, song="tide.wav", label=label, value=value)
    assert answer["argument"] == "value" and reason in answer["refusal"]
    assert not (root / "labels").exists()


@posix
def test_pasted_lyrics_replace_those_before_whether_timed_or_not(visitor, album):
    write_song(album / "tide.wave")  # the same stem, which must not get them too
    folder = visitor.open_folder(album)

    def saved(lyrics):
        visitor.send_form("/song/lyrics", folder=folder, name="tide.wav", lyrics=lyrics)
        seen = as_the_command_line_sees(visitor, folder)
        assert seen["tide.wave"].lyrics is None
        return seen["tide.wav"].lyrics, [line.start for line in seen["tide.wav"].lines or ()]

    assert saved("[00:00.10]low water\r\n[00:00.60]high water") == ("low water\nhigh water", [0.1, 0.6])
    assert 'data-start="0.6"' in visitor.page("/song", folder=folder, name="tide.wav")
    (file,) = visitor.studio.catalogues.get(folder).labels.glob("*.lrc")
    file.write_text("[00:00.10]marée basse", encoding="utf-16")  # as Notepad may save it
    visitor.open_folder(album)
    assert "[00:00.10]marée basse</textarea>" in visitor.page("/song", folder=folder, name="tide.wav")
    assert saved("[Verse]\r\nother words") == ("[Verse]\nother words", [])
    assert saved("") == (None, [])


@posix
def test_timing_asks_for_only_that_song_and_copies_no_label(visitor, album, monkeypatch):
    write_song(album / "side b" / "[live] *night.wav", lyrics="low water")
    folder = visitor.open_folder(album)
    asked = []
    monkeypatch.setattr(
        "woodshed_trainer.process.labelling.write_timed_lyrics", lambda items, *rest: asked.extend(items)
    )
    visitor.send_form("/songs/time", folder=folder, song="side b/[live] *night.wav")
    seen = as_the_command_line_sees(visitor, folder)
    assert [item.name for item in asked] == ["side b/[live] *night.wav"]
    assert seen["side b/[live] *night.wav"].sources["caption"].endswith(".json")


def test_a_scan_is_kept_over_a_restart_until_a_file_changes(root, album):
    asked = []

    class Counting(InProcess):
        def ask(self, *arguments):
            asked.append(arguments)
            return super().ask(*arguments)

    with visiting(Counting(root, [album])) as visitor:
        folder = visitor.open_folder(album)
    with visiting(Counting(root, [album])) as visitor:
        assert "harbour.wav" in visitor.page("/songs")
        visitor.settle()
        assert len(asked) == 1
        (album / "broken.mp3").write_text("no sound")
        visitor.open_folder(album)
        assert "1 file can't be used broken.mp3" in words(visitor.page("/songs"))
    with visiting(Counting(root, [album / "side b"])) as visitor:
        assert visitor.get("/songs", params={"folder": folder}).status_code == 403


def test_a_scan_shows_progress_and_cancelling_ends_its_trainer(root, album, scripted, monkeypatch):
    monkeypatch.setattr("woodshed.jobs.commands._GRACE_SECONDS", 0.1)
    monkeypatch.setattr("woodshed.studio.work.catalogue.Catalogue.settings", lambda self: {"seed": 1})  # it hangs
    with visiting(Studio(root, [album], python=scripted)) as visitor:
        address = visitor.send_form("/folders/choose", path=str(album))["go"]
        pid = until(lambda: re.search(r"Reading · (\d+)", words(visitor.page(address))))[1]
        (task,) = visitor.studio.tasks.active()
        visitor.send_form("/tasks/cancel", task=task.key)
        visitor.settle()
        assert task.state == "cancelled" and not psutil.pid_exists(int(pid))


def test_a_large_folder_is_shown_a_page_at_a_time(visitor, album):
    folder = visitor.open_folder(album)
    many = [Item(path=f"{n}.wav", name=f"{n:04}.wav", digest="", group="", seconds=9) for n in range(2000)]
    visitor.studio.catalogues.get(folder).scan.found.items = many
    last = visitor.page("/songs", folder=folder, page=999)
    assert last.count("<tr id=") == 32 and "1,969–2,000 of 2,000" in last
    assert visitor.page("/songs", folder=folder, search="1999").count("<tr id=") == 1


def test_a_duplicate_names_all_its_copies(visitor, album):
    (album / "tide copy.wav").write_bytes((album / "tide.wav").read_bytes())
    page = words(visitor.page("/songs", folder=visitor.open_folder(album)))
    assert page.count("one recording: tide copy.wav, tide.wav.") == 2


def test_a_new_run_is_on_the_folder_that_was_last_looked_at(visitor, album):
    first = visitor.open_folder(album)
    visitor.open_folder(album / "side b")
    visitor.page("/songs", folder=first)
    assert f'name="folder" value="{first}"' in visitor.page("/new")


def test_a_folder_that_holds_the_output_root_is_refused(album):
    with visiting(InProcess(album / "runs", [album])) as visitor:
        assert "--output-root" in visitor.send_form("/folders/choose", path=str(album))["refusal"]
        assert "go" in visitor.send_form("/folders/choose", path=str(album / "side b"))


def test_lyrics_that_are_pasted_for_an_instrumental_are_used(visitor, album):
    write_song(album / "tide.wav", pitch=500, instrumental=True)
    folder = visitor.open_folder(album)
    visitor.send_form("/song/lyrics", folder=folder, name="tide.wav", lyrics="low water")
    song = as_the_command_line_sees(visitor, folder)["tide.wav"]
    assert (song.lyrics, song.instrumental) == ("low water", False)


def test_pictures_get_a_grid_and_a_folder_of_neither_is_refused(visitor, album):
    (photos := album.parent / "photos").mkdir()
    assert "holds no audio" in visitor.send_form("/folders/choose", path=str(photos))["refusal"]
    Image.effect_noise((64, 48), 50).save(photos / "sunset.png")
    page = visitor.page("/songs", folder=visitor.open_folder(photos))
    assert 'class="pictures"' in page and "sunset.png 64 × 48" in words(page)


def test_a_live_photo_does_not_make_songs_of_a_folder_of_photos(root, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    Image.effect_noise((64, 48), 50).save(photos / "sunset.jpg")
    (photos / "sunset.mov").touch()
    with closing(Studio(root, [photos], ["acestep"])) as studio:
        assert studio.catalogues.open(photos).opened.model == "ddpm"
