"""A run hears the songs that have no lyrics, times the lyrics that its windows need, and keeps what it heard."""

import shutil

import pytest

from tests.hub import serving
from tests.support import as_printed, train_here
from tests.trainer.conftest import largest_difference, named, stop_at
from tests.trainer.speech.listeners import LYRICS, OTHER, SUNG, Scripted, write_song, write_whisper
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings, PlannerSettings, StableAudioSettings
from woodshed_trainer.families.acestep.estimates import AceStepCosts
from woodshed_trainer.families.acestep.text import words_of
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.speech import teaching
from woodshed_trainer.state.checkpoints import read_state
from woodshed_trainer.state.looking_back import trained_songs


@pytest.fixture(scope="module")
def sung(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sung")
    write_song(folder / "songs" / "a.wav")
    values = {"steps": 2, "accumulate": 2, "holdout": 0, "clip_seconds": 20, "estimate": True}
    return job | values | {"data": folder / "songs", "cache": folder / "cache"}


@pytest.fixture(autouse=True)
def _nothing_heard(sung):
    """The tests share their encodings, which take most of the time, but not what was heard."""
    shutil.rmtree(sung["cache"] / "scans", ignore_errors=True)


def warnings(events):
    return " ".join(as_printed(event.message) for event in named(events, "warning"))


@pytest.mark.slow
def test_a_resume_is_exact_with_no_speech_model_and_no_memory_of_it(sung, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        listener = Scripted().install(patch)
        events = train_here(**sung, out=tmp_path / "unbroken")
        train_here(stop_at(tmp_path / "run", 1), **sung, out=tmp_path / "run")
    assert listener.songs == 1
    assert any("each with the lines that are sung in it" in event.message for event in named(events, "note"))
    shutil.rmtree(sung["cache"] / "scans")
    assert "lyrics" not in warnings(events + train_here(out=tmp_path / "run"))
    assert largest_difference(tmp_path / "run", tmp_path / "unbroken") == 0


def test_with_no_speech_model_a_run_goes_on_and_one_that_turns_up_does_not_change_it(sung, tmp_path, monkeypatch):
    out = tmp_path / "run"
    said = warnings(train_here(stop_at(out, 1), **sung, out=out))
    assert "With no speech model, the lyrics of a.wav are not timed" in said
    assert "woodshed label" in said
    listener = Scripted().install(monkeypatch)
    assert train_here(out=out)[-1].event == "done"
    assert listener.songs == 0


@pytest.mark.slow
@pytest.mark.parametrize("values", [{"estimate": False}, {"clip_seconds": 70}])
def test_nothing_is_timed_without_estimates_or_for_a_whole_song(sung, tmp_path, values):
    train_here(**sung | values | {"steps": 1, "accumulate": 1}, out=tmp_path / "run")
    assert read_state(tmp_path / "run" / "checkpoint-1").timings == {}


@pytest.fixture
def own(sung, tmp_path):
    """For a test with songs of its own."""
    return sung | {"data": tmp_path / "songs", "accumulate": 1}


@pytest.fixture
def taught(monkeypatch):
    """The lyrics of every text that is encoded: of the windows, the whole clips and the previews."""
    found, real = set(), AceStepCosts.texts

    def texts(family, *given):
        made = real(family, *given)
        found.update(map(words_of, made))
        return made

    monkeypatch.setattr(AceStepCosts, "texts", texts)
    return found


@pytest.mark.slow
def test_a_song_with_no_lyrics_trains_whole_with_its_transcript_and_a_resume_keeps_it(own, tmp_path, taught):
    write_song(own["data"] / "a.wav", lyrics=None)
    with pytest.MonkeyPatch.context() as patch:
        Scripted().install(patch)
        events = train_here(stop_at(tmp_path / "run", 1), **own | {"clip_seconds": None}, out=tmp_path / "run")
    assert "1 of 1 sung song will train whole" in " ".join(event.message for event in named(events, "note"))
    assert " ".join(SUNG.values()).split() in [words.split() for words in taught]
    assert "[Instrumental]" not in taught
    at_first = set(taught)
    taught.clear()
    shutil.rmtree(own["cache"] / "scans")
    assert train_here(out=tmp_path / "run")[-1].event == "done"
    assert taught == at_first


@pytest.mark.slow
def test_a_run_that_began_without_hearing_unlabelled_songs_never_does(own, tmp_path, monkeypatch, taught):
    write_song(own["data"] / "a.wav", lyrics=None)
    listener = Scripted().install(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(teaching, "_unlabelled", lambda items, settings: [])
        train_here(stop_at(tmp_path / "run", 1), **own, out=tmp_path / "run")
    assert train_here(out=tmp_path / "run")[-1].event == "done"
    assert (listener.songs, taught) == (0, {"[Instrumental]"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("heard", "values", "words", "warning"),
    [
        ({}, {}, "[Instrumental]", None),
        ({4: SUNG[4]}, {}, "[Vocals]", "too few words could be made out"),
        (SUNG, {"estimate": False}, "[Instrumental]", "No lyrics were found"),
        (None, {}, "[Instrumental]", "With no speech model, any singing in a.wav goes unheard"),
    ],
)
def test_a_song_with_no_transcript_is_given_no_words(own, monkeypatch, taught, heard, values, words, warning):
    write_song(own["data"] / "a.wav", lyrics=None)
    if heard is not None:
        Scripted(heard).install(monkeypatch)
    commands.prepare(own | values, watch := Watch())
    assert taught == {words}
    said = " ".join(watch.warnings)
    assert warning in said if warning else "lyrics" not in said


@pytest.mark.slow
@pytest.mark.parametrize("clip_seconds", [20, 70], ids=["in windows", "whole, after label"])
def test_another_songs_lyrics_give_way_to_the_transcript(own, tmp_path, monkeypatch, taught, clip_seconds):
    write_song(own["data"] / "a.wav", OTHER)
    listener = Scripted().install(monkeypatch)
    if clip_seconds == 70:
        places = {"data": own["data"], "cache": own["cache"], "out": tmp_path / "labels"}
        commands.COMMANDS["label"](places | {"speech_model": "another/whisper"}, Watch())
    commands.prepare(own | {"clip_seconds": clip_seconds, "preview_every": 1}, watch := Watch())
    words = set(" ".join(taught).split())
    assert words.isdisjoint(OTHER.split())
    assert words >= set(" ".join(SUNG.values()).split())
    assert "in place of the lyrics of a.wav" in " ".join(watch.warnings)
    assert listener.songs == 1


@pytest.mark.slow
@pytest.mark.parametrize("lyrics", [None, LYRICS, OTHER], ids=["none", "its own", "another song's"])
def test_a_vocal_stem_takes_what_was_heard_in_its_song_and_no_stem_is_heard(own, tmp_path, monkeypatch, lyrics):
    write_song(own["data"] / "Harbour.wav", lyrics)
    for level, part in enumerate(("vocals", "drums", "bass"), 2):
        write_song(own["data"] / "Harbour stems" / f"Harbour {part}.wav", None, level)
    listener = Scripted().install(monkeypatch)
    events = train_here(**own | {"steps": 1}, out=tmp_path / "run")
    record = read_state(tmp_path / "run" / "checkpoint-1")
    sung_as = [(song.lyrics or "").split()[-1:] for song in trained_songs(record)]  # which `compare` plays
    assert sung_as.count(["l'horizon"]) == 2
    timings = record.timings
    assert timings["Harbour.wav"].lines
    assert timings == dict.fromkeys(["Harbour.wav", "Harbour stems/Harbour vocals.wav"], timings["Harbour.wav"])
    assert listener.songs == 1
    assert "No lyrics were found" not in warnings(events)


@pytest.mark.slow
def test_plan_counts_the_listening_and_its_download_until_the_song_is_heard(own, tmp_path, monkeypatch):
    write_song(own["data"] / "a.wav", lyrics=None)
    files = {file.name: file for file in write_whisper(tmp_path / "whisper").iterdir()}
    values = own | {"clip_seconds": None, "speech_model": "someone/whisper"}
    with serving({"someone/whisper": files}, tmp_path / "home"):
        before = commands.plan(values, Watch())
        Scripted({}).install(monkeypatch)
        commands.prepare(values, Watch())
        after = commands.plan(values, Watch())
    assert before.download_bytes >= files["model.safetensors"].stat().st_size
    assert "1 of 1 sung song will train whole" in before.clips
    assert (after.download_bytes, after.clips) == (0, "")


@pytest.mark.parametrize(
    ("kind", "heard"), [(AceStepSettings, ["20"]), (PlannerSettings, ["20"]), (StableAudioSettings, [])]
)
def test_songs_of_20_seconds_are_heard_for_the_families_that_are_taught_lyrics(kind, heard):
    items = [Item(path="", name=str(seconds), digest="", group="", seconds=seconds) for seconds in (19, 20)]
    assert [item.name for item in teaching._unlabelled(items, kind.model_construct())] == heard
