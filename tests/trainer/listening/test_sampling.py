"""What `sample` does for every family: the step, the trigger, lyrics, takes and tags."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from tinytag import TinyTag

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import SampleRequest
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.userfiles.formats import SUFFIXES
from woodshed_trainer.data.labels.trigger import Trigger, adapter_trigger, with_trigger
from woodshed_trainer.data.songs.audio import write_audio
from woodshed_trainer.families.sample_files import tags_of
from woodshed_trainer.listening.words import with_words_read
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

LYRICS = "[Verse]\nCafé lights in the rain\nDéjà vu, à côté de la fenêtre"


def request(**values):
    return SampleRequest(family="acestep", model="acestep", out="a.wav", **values)


def sample(out, **values):
    return commands.sample({"out": out, "seconds": 1, "steps": 1, **values}, Watch())


def facts(path):
    return json.loads(TinyTag.get(path).comment)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["acestep", "stable-audio"])
def test_each_take_can_be_made_again_from_its_tags(stopped_run, family, tmp_path):
    run = stopped_run(family)
    takes = sample(tmp_path / "try.wav", adapter=run, step=2, prompt="piano", keyscale="Am", takes=2, seed=7)
    assert [Path(path).name for path in takes.paths] == ["try-1.wav", "try-2.wav"]
    assert "Using step 2" in takes.message and "Added the trigger 'myband'" in takes.message
    told = facts(takes.paths[1])
    assert [told[name] for name in ("prompt", "seed", "adapter")] == ["myband, piano", 8, "mine/kept/step-2"]
    same = {name: told[name] for name in ("prompt", "seed", "keyscale")}
    again = sample(tmp_path / "again.wav", adapter=run / "checkpoint-2", **same)
    assert "trigger" not in again.message and facts(again.path)["adapter"] == "mine/checkpoint-2"
    first, second, remade = (soundfile.read(path)[0] for path in (*takes.paths, again.path))
    assert np.array_equal(second, remade) and not np.array_equal(first, second)


@pytest.mark.slow
def test_an_adapter_that_left_its_run_brings_its_trigger_unless_that_is_declined(stopped_run, tmp_path):
    run = stopped_run("acestep")
    alone = {"adapter": shutil.copytree(run / "kept" / "step-1", tmp_path / "gift"), "prompt": "piano"}
    alone["model"] = RunFolder(run).read_settings().model
    assert facts(sample(tmp_path / "a.flac", **alone).path)["prompt"] == "myband, piano"
    assert facts(sample(tmp_path / "b.flac", **alone, add_trigger=False).path)["prompt"] == "piano"


@pytest.mark.slow
def test_a_trigger_that_came_from_the_songs_labels_is_found(stopped_run, tmp_path):
    run = RunFolder(shutil.copytree(stopped_run("acestep"), tmp_path / "copy"))
    run.write_settings(run.read_settings().model_copy(update={"trigger": None}))
    assert adapter_trigger(run.path) == Trigger("myband")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_picture_says_what_made_it(stopped_run, tmp_path, name):
    written = commands.sample({"model": stopped_run("ddpm"), "step": 1, "steps": 1, "out": tmp_path / name}, Watch())
    with Image.open(written.path) as picture:
        assert json.loads(picture.getexif()[0x010E])["adapter"] == "mine/kept/step-1"


@pytest.mark.parametrize("suffix", SUFFIXES["songs"])
def test_every_audio_format_holds_the_tags_in_any_script(tmp_path, suffix):
    import av

    prompt = 'café "夜", <b>\n' + "🎵" * 5000
    write_audio(path := tmp_path / f"a{suffix}", np.zeros((2, 9600)), 48000, tags_of(request(prompt=prompt, seed=5)))
    with av.open(path) as file:
        tags = {name.lower(): text for name, text in (file.metadata | file.streams.audio[0].metadata).items()}
    told = json.loads(tags["comment"])
    assert told["seed"] == 5 and prompt.startswith(told["prompt"]) and len(told["prompt"]) > 1000
    if suffix not in (".m4a", ".aac"):
        assert soundfile.info(path).duration == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("prompt", "last", "wanted"),
    [("piano", True, "piano, band"), ("", False, "band"), ("a band, live", False, "a band, live"),
     ("bandoneon", False, "band, bandoneon")],
)  # fmt: skip
def test_the_trigger_goes_where_training_put_it_and_never_twice(prompt, last, wanted):
    assert with_trigger(prompt, Trigger("band", last)) == wanted


@pytest.mark.parametrize(
    "saved",
    [
        LYRICS.encode("utf-8-sig"),
        (LYRICS.replace("\n", " \r\n") + "\r\n").encode("utf-16"),
        LYRICS.encode("cp1252"),
        f"<CAPTION>pop</CAPTION>\n<LYRICS>{LYRICS}</LYRICS>".encode(),
        "".join(f"[00:0{second}.00]{line}\n" for second, line in enumerate(LYRICS.split("\n"))).encode(),
    ],
    ids=["bom", "notepad", "cp1252", "tagged", "lrc"],
)
def test_a_lyrics_file_gives_the_same_words_however_it_was_saved(tmp_path, saved):
    (tmp_path / "l.txt").write_bytes(saved)
    assert with_words_read(request(lyrics_file=tmp_path / "l.txt"), Watch()).lyrics == LYRICS


@pytest.mark.parametrize(("saved", "words"), [(b" \n", "no lyrics"), (b"{\\rtf1 la}", "not plain text")])
def test_a_lyrics_file_with_no_words_to_sing_is_refused(tmp_path, saved, words):
    (tmp_path / "l.txt").write_bytes(saved)
    with pytest.raises(SettingsError, match=words) as refusal:
        with_words_read(request(lyrics_file=tmp_path / "l.txt"), Watch())
    assert refusal.value.argument == "lyrics_file"
