"""Keeping parts loaded, playing in int8, and what a take says of its progress."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import weakref
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.support import REFERENCE
from tests.trainer.conftest import named
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.families import rig, rounding, shelf
from woodshed_trainer.families.rig import Progress, Rig, Turn
from woodshed_trainer.families.shelf import Shelf
from woodshed_trainer.modeling import int8_kernels, rates
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU, Hardware
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import planning
from woodshed_trainer.storage import hub, players

ACESTEP = REFERENCE / "acestep" / "checkpoints" / "acestep-v15-base"
STABLE_AUDIO = REFERENCE / "stable-audio" / "checkpoint"
ADAPTERS = {
    ACESTEP: REFERENCE / "acestep" / "lora",
    STABLE_AUDIO: REFERENCE / "stable-audio" / "adapters" / "dora-rows.safetensors",
}


@pytest.fixture
def play(tmp_path):
    """Gives a take's bytes and its events."""
    numbers = itertools.count()

    def play(on=None, suffix=".wav", **values):
        events = []
        asked = {"out": tmp_path / f"{next(numbers)}{suffix}", "seconds": 0.3, "steps": 2, "prompt": "piano", **values}
        written = commands.sample(asked, Watch(events.append), on)
        with open(written.paths[-1], "rb") as file:
            return file.read(), events

    return play


def loads(events):
    return Counter(event.detail for event in named(events, "phase") if event.phase == "load" and event.done)


@pytest.mark.slow
@pytest.mark.parametrize("model", ADAPTERS, ids=["acestep", "stable-audio"])
def test_a_warm_take_loads_nothing_and_equals_a_cold_one_whatever_came_before(play, model):
    warm = Shelf(keeps=True)
    adapted = {"model": model, "adapter": ADAPTERS[model]}
    _, events = play(warm, **adapted, strength=2, takes=2, prompt="drums", seconds=0.5)
    assert loads(events)["transformer"] == 1 and set(loads(events).values()) == {1}
    takes = []
    for values in ({"model": model}, adapted):
        take, events = play(warm, **values)
        assert not loads(events) and take == play(**values)[0]
        takes.append(take)
    assert takes[0] != takes[1]


@pytest.mark.slow
def test_a_plan_is_written_again_only_when_it_would_differ(play):
    warm = Shelf(keeps=True)
    asked = {"model": ACESTEP, "planner": ACESTEP.with_name("acestep-5Hz-lm-0.6B"), "suffix": ".safetensors"}
    play(warm, **asked)
    for values, plans in (({"steps": 1}, False), ({"seed": 1}, True)):
        take, events = play(warm, **asked, **values)
        assert any(event.phase == "plan" for event in named(events, "phase")) == plans
        assert not loads(events) and take == play(**asked, **values)[0]


def test_a_run_dismisses_players_and_asks_the_hub_before_it_reads_a_song(tmp_path, monkeypatch):
    def down(*given, **options):
        raise SettingsError("The hub is down.", "model")

    (tmp_path / "song.wav").touch()
    monkeypatch.setattr(hub, "repo_files", down)
    monkeypatch.setattr(players, "_WAIT_SECONDS", 0)
    events = []
    with players.registered() as dismissal, pytest.raises(SettingsError, match="hub is down"):
        settings = resolve_settings({"data": tmp_path, "model": "ACE-Step/acestep-absent"}, commands.hub_files)
        planning.resolve_alone(settings, Watch(events.append))
    assert dismissal.exists() and "scan" not in {event.phase for event in named(events, "phase")}


@pytest.mark.slow
def test_a_plan_finds_the_hub_out_of_reach_before_it_imports_torch(tmp_path):
    (tmp_path / "song.wav").touch()
    program = "import sys; sys.modules['torch'] = None; from woodshed_trainer.process.commands import plan, Watch;"
    program += f"plan({{'data': {str(tmp_path)!r}}}, Watch())"
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    ended = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "can't be downloaded while HF_HUB_OFFLINE is set" in ended.stderr


@pytest.mark.slow
def test_weights_that_were_replaced_are_loaded_again(play, tmp_path):
    model = shutil.copytree(STABLE_AUDIO, tmp_path / "model")
    warm = Shelf(keeps=True)
    before, _ = play(warm, model=model)
    weights = {key: 1.1 * tensor for key, tensor in load_file(model / "model.safetensors").items()}
    (model / "model.safetensors").unlink()
    save_file(weights, model / "model.safetensors")
    assert before != play(warm, model=model)[0] == play(model=model)[0]


def test_what_is_quickest_to_load_again_gives_way_when_memory_is_short(monkeypatch):
    clock = [0]
    monkeypatch.setattr(shelf, "now", lambda: clock[0])
    monkeypatch.setattr(Hardware, "free_memory", lambda self: shelf._WORKING_BYTES + 10)
    held = weakref.WeakValueDictionary()
    loaded = []

    def load(name, seconds):
        clock[0] += seconds
        loaded.append(name)
        return held.setdefault(name, torch.zeros(1))

    kept = Shelf(keeps=True)
    for _ in range(2):
        kept.begin_take()
        for name, size, seconds in (("text", 3, 1), ("network", 6, 20), ("decoder", 2, 2)):
            kept.part(name, CPU, lambda size=size: size, lambda name=name, seconds=seconds: load(name, seconds))
    assert loaded == ["text", "network", "decoder", "text", "decoder"] and set(held) == {"network", "decoder"}


@pytest.mark.slow
@pytest.mark.parametrize("model", ADAPTERS, ids=["acestep", "stable-audio"])
def test_auto_plays_in_int8_only_where_the_models_output_stays_close(play, model, monkeypatch):
    if not int8_kernels.available():
        pytest.skip("this CPU has no int8 kernels")
    monkeypatch.setattr(rates, "NARROWEST_MODEL", 1)
    monkeypatch.setattr(rates, "speedups", lambda: rates.Speedups(bf16=0.1, int8=3))
    monkeypatch.setattr(rates, "kernel_gain", lambda: 0)  # which spares compiling ours
    asked = {"model": model, "suffix": ".safetensors"}
    exact, events = play(**asked, precision="fp32")
    assert not any("int8" in note.message for note in named(events, "note"))
    rounded, events = play(**asked)
    assert rounded != exact and any("so it plays in int8" in note.message for note in named(events, "note"))
    again, events = play(**asked)
    assert again == rounded and not any(event.phase == "check" for event in named(events, "phase"))
    monkeypatch.setattr(rounding, "MOST_ERROR", 1e-9)
    refused, events = play(**asked)
    assert refused == exact and any("too far" in note.message for note in named(events, "note"))


@pytest.mark.parametrize(("pass_seconds", "said"), [(10, ["These 2 will take about 22 min.", "3 min 20 s"]), (0.1, [])])
def test_a_slow_render_says_once_how_long_it_takes_and_what_fast_would(monkeypatch, pass_seconds, said):
    ticks = itertools.count()
    monkeypatch.setattr(rig, "now", lambda: pass_seconds * next(ticks))
    events = []
    for before in range(2):
        turn = Turn(before=before, takes=2)
        progress = Progress(Rig(CPU, Watch(events.append), turn=turn), 64, decoding=2, fast_passes=8)
        for _ in range(64):
            progress.before_pass()
        progress.after_passes()
        progress.finished()
    notes = [note.message for note in named(events, "note")]
    assert len(notes) == bool(said) and all(words in notes[0] for words in said)
    assert sorted({event.done for event in named(events, "phase")}) == list(range(2 * 65 + 1))
    assert named(events, "phase")[2].seconds_left == pytest.approx(130 * pass_seconds)


@pytest.mark.slow
def test_each_line_of_a_prompts_file_is_a_take_as_if_it_were_typed(play, tmp_path):
    (tmp_path / "prompts.txt").write_bytes("jazz\r\n\r\n  café waltz \r\n".encode("utf-16"))
    asked = {"model": ACESTEP, "fast": True}
    last, _ = play(**asked, prompt=None, prompts_file=tmp_path / "prompts.txt", takes=2, seed=3)
    assert sorted(file.name for file in tmp_path.glob("*.wav")) == ["0-1.wav", "0-2.wav", "0-3.wav", "0-4.wav"]
    assert last == play(model=ACESTEP.with_name("acestep-v15-turbo"), prompt="café waltz", seed=4)[0]


@pytest.mark.parametrize(
    ("text", "prompt", "words"),
    [(" \n", None, "no prompts"), ("jazz", "pop", "not both"), ("a\n" * 1001, None, "the limit is 1,000")],
    ids=["empty", "both", "long"],
)
def test_a_prompts_file_that_cannot_be_played_is_refused(play, tmp_path, text, prompt, words):
    (tmp_path / "prompts.txt").write_text(text)
    with pytest.raises(SettingsError, match=words) as refusal:
        play(model=ACESTEP, prompt=prompt, prompts_file=tmp_path / "prompts.txt")
    assert refusal.value.argument == "prompts_file"


@pytest.mark.slow
def test_a_few_step_model_that_is_downloaded_says_its_size_first(play, tmp_path):
    repo = "stabilityai/stable-audio-3-small-music"
    with serving({repo: files_in(STABLE_AUDIO)}, tmp_path):
        _, events = play(model="stable-audio", fast=True)
    first = next(event for event in events if event.event in ("note", "phase"))
    assert re.match(rf"Downloading [\d.]+ \w+ from {repo} ", first.message)
    assert any(event.phase == "download" for event in named(events, "phase"))


@pytest.mark.slow
def test_the_planners_precision_goes_by_its_own_width(play, monkeypatch):
    if not int8_kernels.available():
        pytest.skip("this CPU has no int8 kernels")
    monkeypatch.setattr(rates, "NARROWEST_MODEL", 1)
    monkeypatch.setattr(rates, "speedups", lambda: rates.Speedups(bf16=0.1, int8=3))
    monkeypatch.setattr(rates, "kernel_gain", lambda: 0)
    monkeypatch.setattr("woodshed_trainer.families.acestep.sample.width", lambda layout: 0)
    _, events = play(model=ACESTEP, planner=ACESTEP.with_name("acestep-5Hz-lm-0.6B"), suffix=".safetensors")
    (checked,) = [note.message for note in named(events, "note") if "int8" in note.message]
    assert "planner's output" in checked
