import json
import shutil
import stat
import zipfile
from dataclasses import replace

import pytest
import torch

from tests.support import as_printed, contents, no_hub
from tests.trainer.conftest import named, stop_at, write_tune
from tests.trainer.devices.journey import FAMILIES, tiny_settings, warnings_in
from tests.travel.support import resumed, trained, weights
from woodshed.jobs.packing import pack, unpack
from woodshed.jobs.tidying import tidy
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Timing
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import continuation
from woodshed_trainer.setup import precision
from woodshed_trainer.speech import timing


def leave(settings, folder, monkeypatch):
    """From here on, neither the files nor the cache of the first machine can be had."""
    away = settings["data"].rename(folder / "away")
    monkeypatch.setenv("WOODSHED_CACHE", str(folder / "other cache"))
    return away


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_run_packed_midway_ends_elsewhere_with_an_unbroken_runs_weights(family, tmp_path, monkeypatch):
    settings = tiny_settings(family, tmp_path) | {"steps": 3, "cache": tmp_path / "cache"}
    trained(tmp_path / "unbroken", **settings)
    run = tmp_path / "run"
    trained(run, stop_at(run, 1), **settings, device="cpu", memory=30)
    shutil.rmtree(settings["cache"])  # so that packing has to encode
    (run / "master.wav").write_bytes(b"unreleased")

    packed = pack(run, out=tmp_path / "run.zip")
    assert (packed.step, packed.items, packed.left_out) == (1, 3, ["master.wav"])
    whole = packed.path.read_bytes()
    recordings = [content for path, content in contents(settings["data"]).items() if path.suffix != ".txt"]
    assert not any(content in whole for content in [*recordings, b"unreleased"])

    leave(settings, tmp_path, monkeypatch)
    shutil.rmtree(run)
    shutil.rmtree(settings["cache"])
    there = unpack(packed.path, out=tmp_path / "box" / "run")
    assert there.left_behind == {"device": "cpu", "memory": 30, "cache": settings["cache"]}
    moved = there.path.rename(tmp_path / "box" / "renamed")
    events = resumed(moved)
    assert [step.global_step for step in named(events, "step")] == [2, 3]
    assert warnings_in(events) == []
    assert weights(moved) == weights(tmp_path / "unbroken")
    assert not settings["cache"].exists()


@pytest.fixture
def songs(tmp_path):
    return tiny_settings("acestep", tmp_path)


@pytest.mark.slow
def test_a_planned_run_leaves_a_machine_too_small_for_it_and_comes_home(songs, tmp_path, monkeypatch):
    """It starts from an adapter, has a labels folder, and sings lines that only the first machine can time."""
    trained(tmp_path / "first", **songs)
    write_tune(songs["data"] / "sung.wav", 9, seconds=6)
    (songs["data"] / "sung.lyrics.txt").write_text("one line\nand another")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "labels.csv").write_text("file,caption\n0.wav,corrected\n")
    lines = [{"start": 0, "end": 0.9, "text": "one line"}, {"start": 4, "end": 4.9, "text": "and another"}]
    heard = Timing(outcome="timed", lines=lines)
    monkeypatch.setattr(timing.Timer, "_load", lambda self, hardware: None)
    monkeypatch.setattr(timing, "time_song", lambda whisper, item, advance: heard)
    songs |= {"labels": tmp_path / "labels", "init_adapter": tmp_path / "first" / "adapter", "steps": 4}
    songs |= {"estimate": True, "sung_clip_seconds": 2, "speech_model": str(tmp_path / "labels")}
    recipe = {name: value for name, value in songs.items() if name != "data"}
    pack(songs["data"], out=tmp_path / "there.zip", **recipe, memory=0.001)
    trained(tmp_path / "unbroken", **songs)

    away = leave(songs, tmp_path, monkeypatch)
    shutil.rmtree(tmp_path / "first")
    (tmp_path / "labels").rename(tmp_path / "labels away")
    model = songs["model"].rename(tmp_path / "model on the box")
    there = unpack(tmp_path / "there.zip", out=tmp_path / "box")
    assert "give its new place with --model." in as_printed(there.warnings[0])
    resumed(there.path, model=model)
    assert weights(there.path) == weights(tmp_path / "unbroken")
    record = json.loads((there.path / "checkpoint-4" / "state.json").read_text())
    assert Timing(**record["timings"]["sung.wav"]) == heard
    assert len(record["inherited"]) == 3
    assert RunFolder(there.path).read_settings().model == str(model)

    pack(there.path, out=tmp_path / "home.zip")
    model.rename(songs["model"])
    (tmp_path / "labels away").rename(tmp_path / "labels")
    home = unpack(tmp_path / "home.zip", out=tmp_path / "home")
    assert (home.finished, home.warnings) == (True, [])
    assert RunFolder(home.path).read_settings().model == str(songs["model"])
    longer = RunFolder(tmp_path / "longer")
    longer.claim(continuation(RunFolder(home.path), {"out": longer.path, "steps": 5, "data": away}, no_hub))
    assert [step.global_step for step in named(resumed(longer.path), "step")] == [5]


@pytest.fixture
def arrived(songs, tmp_path, monkeypatch):
    run = tmp_path / "run"
    trained(run, stop_at(run, 1), **songs)
    pack(run, out=tmp_path / "run.zip")
    leave(songs, tmp_path, monkeypatch)
    return unpack(tmp_path / "run.zip", out=tmp_path / "box").path


@pytest.mark.slow
def test_packed_encodings_serve_another_precision_and_what_needs_the_songs_asks_for_them(arrived, monkeypatch):
    other = RunFolder(arrived.with_name("other"))
    other.claim(continuation(RunFolder(arrived), {"out": other.path, "trigger": "new"}, no_hub))
    other.status_file.write_text('{"state": "stopped"}')
    with pytest.raises(SettingsError) as refusal:
        resumed(other.path)
    assert as_printed(refusal.value).startswith("Changing --trigger needs the files themselves")

    real = precision.hardware_for

    def encoding_otherwise(*arguments):
        usual = real(*arguments)
        return replace(usual, encoding=torch.bfloat16 if usual.encoding == torch.float32 else torch.float32)

    monkeypatch.setattr(precision, "hardware_for", encoding_otherwise)
    damaged = shutil.copytree(arrived, arrived.with_name("damaged"))
    assert resumed(arrived)[-1].event == "done"
    assert "encodings" not in [saving.path.name for saving in tidy(arrived).savings], "the other runs train on them"
    next((arrived / "packed" / "encodings").iterdir()).write_bytes(b"")
    with pytest.raises(SettingsError, match=r"packed without \d.wav.*unpack it again"):
        resumed(damaged)


def test_one_refusal_names_all_that_is_missing_with_the_flags(tmp_path):
    settings = tiny_settings("acestep_planner", tmp_path)
    run = RunFolder(tmp_path / "run")
    run.path.mkdir()
    gone = {"data": "/gone/songs", "labels": "/gone/labels", "model": r"C:\models\lm", "codes_model": "/gone/base"}
    values = {"family": "acestep_planner", "out": str(run.path), **gone}
    run.settings_file.write_text(json.dumps({"format_version": 3, "settings": values}))
    with pytest.raises(SettingsError) as refusal:
        continuation(run, {}, no_hub)
    for name, place in gone.items():
        assert f"--{name.replace('_', '-')} (was {place})" in as_printed(refusal.value)

    codes = settings["model"].with_name("acestep-v15-base")
    found = {"data": settings["data"], "labels": tmp_path, "model": settings["model"], "codes_model": codes}
    assert continuation(run, found, no_hub).out == run.path


def zipped(path, *members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in [("settings.json", "{}"), ("packed/woodshed-pack.json", "{}"), *members]:
            archive.writestr(name, content)
    return path


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([("../outside", "x")], "no file of a run"),
        ([("best/../../../outside", "x")], "no file of a run"),
        ([("best/..\\..\\outside", "x")], "no file of a run"),
        ([("/best/outside", "x")], "no file of a run"),
        ([("best/C:outside", "x")], "no file of a run"),
        ([("stop", "")], "no file of a run"),
        ([(link("best"), "..")], "no file of a run"),
        ([("best", "x"), ("best/inner", "x")], "two things of one name"),
        ([("trainer.log", 65 * 2**20)], "would swell to"),
        ([], "settings in .* are damaged"),
    ],
)
def test_a_file_that_is_no_packed_run_is_refused_and_leaves_nothing(members, reason, tmp_path):
    file = zipped(tmp_path / "odd.zip", *((name, bytes(n) if isinstance(n, int) else n) for name, n in members))
    with pytest.raises(SettingsError, match=reason):
        unpack(file, out=tmp_path / "run")
    assert list(tmp_path.iterdir()) == [file]


def test_a_cut_file_and_a_taken_name_are_refused(tmp_path):
    file = zipped(tmp_path / "run.zip")
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(SettingsError, match="damaged or incomplete"):
        unpack(file, out=tmp_path / "run")
    with pytest.raises(SettingsError, match="never overwrites"):
        unpack(file, out=tmp_path)
    with pytest.raises(SettingsError, match="never overwrites"):
        pack(tmp_path, out=file)
