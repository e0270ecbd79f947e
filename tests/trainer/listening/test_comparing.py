"""`woodshed compare`."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyloudnorm
import pytest
import soundfile

import woodshed
from tests.trainer.report.test_page import MARKUP, PLAY_ALL, browser, page  # noqa: F401
from woodshed_schemas.errors import WoodshedError
from woodshed_trainer.families import family_named
from woodshed_trainer.listening import loudness
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Stop, Watch

QUICK = {"seconds": 1, "steps": 1}


@pytest.fixture(scope="module")
def compared(stopped_run, tmp_path_factory):
    events = []
    asked = {"prompt": ["piano", MARKUP], "steps_kept": "1,3", "strengths": "0.5,1", **QUICK}
    out = tmp_path_factory.mktemp("compared") / "new"
    return commands.compare({"run": stopped_run("acestep"), "out": out, **asked}, Watch(events.append)), events


@pytest.mark.slow
def test_every_step_and_strength_stands_beside_the_base_at_one_loudness(compared):
    comparison, events = compared
    row = [(0, 0), (1, 0.5), (1, 1), (3, 0.5), (3, 1)]
    assert [(clip.step, clip.strength) for clip in comparison.clips] == row * 2
    assert {(clip.prompt, clip.seed) for clip in comparison.clips} == {("myband, piano", 42), (f"myband, {MARKUP}", 42)}
    sounds = [soundfile.read(clip.path) for clip in comparison.clips]
    heard = [pyloudnorm.Meter(rate).integrated_loudness(audio) for audio, rate in sounds]
    assert heard == pytest.approx([comparison.loudness] * 10, abs=0.05)
    assert len({audio.tobytes() for audio, _ in sounds}) == 10
    progress = [event.done for event in events if event.event == "phase" and event.phase == "compare"]
    assert progress == sorted(progress) and set(progress) == set(range(10 * (2 + 1) + 1))  # two passes, and the sound


@pytest.mark.slow
def test_a_clip_is_what_sample_makes_but_for_its_level(compared, stopped_run, tmp_path):
    asked = {"adapter": stopped_run("acestep"), "step": 3, "strength": 0.5, "prompt": "piano", **QUICK}
    alone = soundfile.read(commands.sample({**asked, "out": tmp_path / "a.flac"}, Watch()).path)[0]
    clip = soundfile.read(compared[0].clips[3].path)[0]
    np.testing.assert_allclose(alone * clip.std() / alone.std(), clip, atol=1e-4)


@pytest.mark.slow
def test_the_page_plays_offline_and_alone_with_the_users_text_as_text(compared, page, tmp_path):  # noqa: F811
    (alone := tmp_path / "alone.html").write_bytes(Path(compared[0].page).read_bytes())
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(alone.as_uri())
    assert page.evaluate(PLAY_ALL) == pytest.approx([1] * 10, abs=0.1)
    assert page.inner_text("body").count(MARKUP) == 1 and page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


@pytest.mark.slow
def test_pictures_are_compared_too_and_a_step_that_breaks_down_costs_no_other(stopped_run, tmp_path, monkeypatch):
    family = family_named("ddpm")
    real = family.sample

    def sample(request, rig):
        if request.step == 2:
            raise WoodshedError("It is not finite.")
        return real(request, rig)

    monkeypatch.setitem(vars(family), "sample", sample)
    comparison = commands.compare({"run": stopped_run("ddpm"), "out": tmp_path / "new", "steps": 1}, Watch())
    assert [(clip.step, bool(clip.path)) for clip in comparison.clips] == [(1, True), (2, False), (3, True)]
    text = Path(comparison.page).read_text(encoding="utf-8")
    assert text.count("data:image/") == 2 and "It is not finite." in text and "no base model" in comparison.message
    assert comparison.message.startswith("Made only 2 of 3 pictures")


@pytest.mark.slow
def test_a_comparison_with_a_damaged_step_fails_and_keeps_the_other_clips(stopped_run, tmp_path):
    run = shutil.copytree(stopped_run("acestep"), tmp_path / "run")
    (run / "kept" / "step-2" / "adapter_model.safetensors").write_bytes(b"damaged")
    flags = ["--out", tmp_path / "new", "--steps-kept", "1,2", "--seconds", "1", "--steps", "1"]
    ended = subprocess.run([sys.executable, "-m", "woodshed", "compare", run, *flags], capture_output=True, text=True)
    assert ended.returncode == 1 and "1 of 3 could not be made" in ended.stderr and "Made" not in ended.stdout
    kept = {file.name for file in (tmp_path / "new").iterdir()}
    assert kept == {"index.html", "1-base.wav", "1-step-1-strength-1.wav"}


@pytest.mark.slow
def test_a_comparison_that_is_stopped_leaves_nothing(stopped_run, tmp_path):
    def stop_after_the_base(event):
        if event.event == "phase" and event.phase == "compare" and event.done:
            watch.reason = "enough"

    watch = Watch(stop_after_the_base)
    with pytest.raises(Stop):
        commands.compare({"run": stopped_run("stable-audio"), "out": tmp_path / "new", **QUICK}, watch)
    (cancel := threading.Event()).set()
    with pytest.raises(woodshed.CommandStopped):
        woodshed.compare(stopped_run("stable-audio"), out=tmp_path / "new", cancel=cancel)
    assert not list(tmp_path.iterdir())


def test_a_spiky_clip_lowers_the_common_loudness_and_silence_stays_silent():
    tone = np.sin(np.arange(9600) * 2 * np.pi * 997 / 48000)[:, None].repeat(2, 1)  # shorter than the meter's block
    spiky = 0.01 * tone
    spiky[100] = 0.5
    levels = [loudness.measure(audio, 48000) for audio in (0.1 * tone, spiky, np.zeros_like(tone))]
    assert levels[0].loudness == pytest.approx(-20, abs=0.1)  # BS.1770's own calibration
    assert loudness.common_loudness(levels[:1]) == loudness.USUAL
    common = loudness.common_loudness(levels)
    assert 0.5 * loudness.gain(levels[1], common) == pytest.approx(10 ** (-1 / 20))
    assert loudness.gain(levels[2], common) == 1


@pytest.mark.slow
def test_several_adapters_each_play_as_they_would_alone(stopped_run, tmp_path):
    run = stopped_run("acestep")
    stranger = shutil.copytree(run / "kept" / "step-1", tmp_path / "secret folder" / "theirs")
    asked = {"run": [run, stranger], "prompt": "piano", "out": tmp_path / "new", **QUICK}
    comparison = commands.compare(asked, Watch())
    assert [(clip.name, clip.step) for clip in comparison.clips] == [("", 0), ("mine (step 3)", 3), ("theirs", None)]
    assert {clip.prompt for clip in comparison.clips} == {"myband, piano"}
    for clip, step in zip(comparison.clips[1:], (3, 1), strict=True):
        alone = {"adapter": run, "step": step, "prompt": "piano", "out": tmp_path / f"{step}.flac", **QUICK}
        wanted = soundfile.read(commands.sample(alone, Watch()).path)[0]
        heard = soundfile.read(clip.path)[0]
        np.testing.assert_allclose(wanted * heard.std() / wanted.std(), heard, atol=1e-4)
    text = Path(comparison.page).read_text(encoding="utf-8")
    assert "<b>theirs</b>" in text and "secret folder" not in text
