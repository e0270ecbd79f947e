"""`woodshed label` and lyrics, with a listener whose hearing is known. benchmarks/lyric_times.py tries the real one."""

import errno

import pytest

from tests.hub import serving
from tests.support import contents
from tests.trainer.data.folders import scan, warned
from tests.trainer.speech.listeners import LYRICS, OTHER, SUNG, VERSE, Scripted, write_song, write_whisper
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.process.labelling import command
from woodshed_trainer.runtime.watch import Stop, Watch
from woodshed_trainer.storage.hub_cache import RepoCache


@pytest.fixture
def label(tmp_path):
    def run(watch=None, **values):
        places = {"data": tmp_path / "songs", "out": tmp_path / "labels", "cache": tmp_path / "cache"}
        written = command(places | values, watch or Watch())
        return written, scan(places["data"], labels=places["out"], cache=places["cache"])

    return run


@pytest.mark.slow
@pytest.mark.parametrize("deaf", [(1,), (0, 1, 2)])
def test_lines_start_where_they_are_sung_even_in_a_chunk_that_was_misheard(label, tmp_path, monkeypatch, deaf):
    Scripted(deaf=deaf).install(monkeypatch)
    write_song(tmp_path / "songs" / "live" / "a.wav")
    written, found = label()
    (item,) = found.items
    assert [line.start for line in item.lines] == pytest.approx(list(SUNG), abs=0.3)
    assert item.lines[3].end < 20
    assert item.lyrics == LYRICS.replace("\n\n", "\n")
    assert item.language == "fr"
    assert (tmp_path / "labels" / "live" / "a.lrc").is_file()
    assert not warned(written, "unsure")
    assert not warned(found, "disagree")


def test_a_song_with_no_lyrics_gets_a_marked_transcript(label, tmp_path, monkeypatch):
    Scripted().install(monkeypatch)
    write_song(tmp_path / "songs" / "a.wav", lyrics=None)
    written, found = label()
    assert found.items[0].lyrics.split() == " ".join(SUNG.values()).split()
    starts = [line.start for line in found.items[0].lines]  # it may break a line at a comma too
    assert all(pytest.approx(start, abs=0.3) in starts for start in SUNG)
    assert found.items[0].language == "fr"
    assert warned(written, "a.wav", "transcript")
    assert warned(found, "a.lrc", "transcript")


@pytest.mark.parametrize(
    ("sung", "lyrics", "warning"),
    [({}, None, None), ({}, LYRICS, "No words could be made out"), (SUNG, OTHER, "belong to that song")],
)
def test_nothing_is_invented_or_forced_and_no_song_is_heard_twice(label, tmp_path, monkeypatch, sung, lyrics, warning):
    listener = Scripted(sung).install(monkeypatch)
    write_song(tmp_path / "songs" / "a.wav", lyrics)
    for _ in range(2):
        written, found = label()
        assert (found.items[0].lyrics, found.items[0].lines) == (lyrics, None)
        assert warning is None or warned(written, "a.wav", warning)
    assert listener.songs == 1


def test_singing_that_the_lyrics_leave_out_makes_a_song_unsure(label, tmp_path, monkeypatch):
    Scripted().install(monkeypatch)
    write_song(tmp_path / "songs" / "a.wav", "\n".join(VERSE.values()))
    written, found = label()
    assert [line.start for line in found.items[0].lines] == pytest.approx(list(VERSE), abs=0.3)
    assert warned(written, "a.wav", "unsure")


def test_a_stopped_command_carries_on_and_leaves_corrections_alone(label, tmp_path, monkeypatch):
    listener = Scripted().install(monkeypatch)
    write_song(tmp_path / "songs" / "a.flac")
    write_song(tmp_path / "songs" / "a.wav", level=2)
    before = contents(tmp_path / "songs")

    def note_progress(event):
        if event.event == "phase" and event.phase == "listen":
            heard.append(event.total)

    heard = []
    # The first song's file serves as the request to stop.
    watch = Watch(note_progress, stop_file=(first := tmp_path / "labels" / "a.flac.lrc"))
    with pytest.raises(Stop):
        label(watch)
    assert set(heard) == {140}
    first.write_text("[00:05.00]my own words")
    _, found = label()
    assert [len(item.lines) for item in found.items] == [1, len(SUNG)]
    assert listener.songs == 2
    assert contents(tmp_path / "songs") == before


def test_with_no_speech_model_the_sheet_is_still_written_unless_one_was_named(label, tmp_path):
    write_song(tmp_path / "songs" / "a.wav")
    written, _ = label()
    assert written.added == 1
    assert warned(written, "no speech model", "a.wav", "speech_model")
    with pytest.raises(SettingsError, match="no folder") as refusal:
        label(speech_model=str(tmp_path / "absent"))
    assert refusal.value.argument == "speech_model"


def test_a_speech_model_that_the_disk_cannot_hold_counts_as_none(label, tmp_path, monkeypatch):
    def fill_the_disk(cache, listing):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_song(tmp_path / "songs" / "a.wav")
    (config := tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("WOODSHED_SPEECH_MODEL", "someone/whisper")
    monkeypatch.setattr(RepoCache, "remember", fill_the_disk)
    with serving({"someone/whisper": {"config.json": config}}, tmp_path / "home"):
        written, _ = label()
    assert warned(written, "no speech model", "a.wav", "No space left")


def test_a_model_that_hears_only_noise_times_nothing(label, tmp_path):
    write_song(tmp_path / "songs" / "a.wav")
    written, found = label(speech_model=str(write_whisper(tmp_path / "whisper")))
    assert found.items[0].lines is None
    assert warned(written, "a.wav", "not timed")


def test_lyrics_saved_while_the_model_listens_stay_and_its_own_are_kept_beside_them(label, tmp_path, monkeypatch):
    Scripted().install(monkeypatch)
    write_song(tmp_path / "songs" / "a.wav")
    own = tmp_path / "labels" / "a.lrc"

    def save_own(event):
        if event.event == "phase" and event.phase == "listen" and own.parent.exists():
            own.write_text("mine")

    with pytest.raises(SettingsError, match=r"a-kept\.lrc"):
        label(Watch(save_own))
    assert own.read_text() == "mine"
    assert "[00:" in own.with_stem("a-kept").read_text(encoding="utf-8")
