"""Markers are planted in all that is private, and looked for in all that is made to be passed on."""

import json
import shutil
import zipfile

import pytest

from tests.host.cli.support import call
from tests.stored import make
from tests.support import train_here
from tests.trainer.families.acestep_planner.support import PLANNER, write_songs
from tests.trainer.report.accounts import account, item
from woodshed_schemas.protocol.items import Skipped
from woodshed_schemas.protocol.requests import ComparedClip, Comparison
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.listening.page import write_page
from woodshed_trainer.process import commands
from woodshed_trainer.report import write_report
from woodshed_trainer.runtime.watch import Watch

USER, FOLDER, LYRIC, CAPTION, TRIGGER = "zqxuser", "zqxfolder", "zqxlyric", "zqxcaption", "zqxtrigger"
TARGETS = {
    "acestep": ("acestep", "diffusers", "comfyui"),
    "acestep-planner": ("acestep", "comfyui"),
    "stable-audio": ("stable-audio", "comfyui"),
    "ddpm": ("diffusers",),
}


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A folder in the user's home. Its name has a space, so no pattern can tell where a path in it ends."""
    monkeypatch.setenv("LOGNAME", USER)
    folder = tmp_path / USER / f"my {FOLDER}"
    folder.mkdir(parents=True)
    return folder


def found_in(places, markers):
    """Each marker with the file that holds it. The places are files or folders."""
    files = [file for place in places for file in (place.rglob("*") if place.is_dir() else [place]) if file.is_file()]
    assert len(files) >= len(places)
    return [(str(file), marker) for file in files for marker in markers if marker.encode() in file.read_bytes()]


def exports(run, family, folder):
    places = [folder / target for target in TARGETS[family]]
    for place in places:
        commands.export({"run": run, "target": place.name, "out": place}, Watch())
    return places


def marked_settings(family, private):
    if family == "ddpm":
        return make.FAMILIES[family] | {"data": make.write_data(private / "data", family)}
    if family == "acestep-planner":
        model = shutil.copytree(PLANNER.parent, private / "models") / PLANNER.name
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | {"_name_or_path": str(model)}))
        data = write_songs(private / "data", caption=CAPTION, lyrics=f"{LYRIC} all day")
        return {"model": model, "data": data, "trigger": TRIGGER, "rank": 1}
    data = make.write_data(private / "data", family)
    for number in range(7):
        (data / f"{number}.caption.txt").write_text(CAPTION)
        (data / f"{number}.lyrics.txt").write_text(f"{LYRIC} all day")
    (data / "0.json").write_text(json.dumps({"bpm": LYRIC}))  # which a warning quotes
    model = make.FAMILIES[family]["model"]
    model = shutil.copytree(model.parent, private / "models") / model.name
    return make.FAMILIES[family] | {"model": model, "data": data, "trigger": TRIGGER}


@pytest.mark.parametrize("family", TARGETS)
def test_what_is_passed_on_holds_no_path_user_name_or_lyric(family, private, tmp_path):
    run = RunFolder(private / "mine")
    brief = {} if family == "ddpm" else {"preview_seconds": 1}
    values = {"steps": 1, "accumulate": 1, "holdout": 1, "preview_every": 1, "device": "cpu", **brief}
    train_here(**marked_settings(family, private) | values, out=run.path)
    adapters = [run.adapter, run.best, *exports(run.path, family, private)]
    shown = [run.report_html, run.path / "previews"]
    if family != "acestep-planner":  # whose takes are made by ACE-Step's own code
        take = {"steps": 1} if family == "ddpm" else {"steps": 1, "seconds": 1, "lyrics": LYRIC}
        shown += [private / ("take.png" if family == "ddpm" else "take.wav"), private / "compared"]
        commands.sample({"adapter": run.path, "prompt": "jazz", "out": shown[-2], **take}, Watch())
        commands.compare({"run": run.path, "out": shown[-1], **take}, Watch())
    assert found_in([*adapters, *shown], (USER, FOLDER, LYRIC, tmp_path.name)) == []
    assert found_in(adapters, [CAPTION]) == []
    assert family == "ddpm" or all(found_in([adapter], [TRIGGER]) for adapter in adapters)


@pytest.mark.parametrize("family", ["acestep", "stable-audio"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_adapters_exports_lose_its_caption(family, version, tmp_path):
    with zipfile.ZipFile(make.HERE / f"format-{version}-{family}.zip") as stored:
        stored.extractall(tmp_path)
    run = RunFolder(tmp_path / "run")
    record = json.loads(run.settings_file.read_text())
    record["settings"]["model"] = str(make.FAMILIES[family]["model"])
    run.settings_file.write_text(json.dumps(record))
    assert found_in([run.best], ["sawtooth"])
    assert found_in(exports(run.path, family, tmp_path), ["sawtooth"]) == []


def test_warnings_errors_and_files_from_elsewhere_give_nothing_away(private, tmp_path):
    run = RunFolder(private / "mine")
    run.path.mkdir()
    song = f"/mnt/old {FOLDER}/harbour.wav"
    outside = item(song, lyrics=f"{LYRIC}\nla", sources={"lyrics": f"/mnt/words {FOLDER}/harbour.txt"})
    skipped = Skipped(path=song, name=f"/mnt/lost {FOLDER}/tide.wav", reason=f"{private / 'x.wav'} is damaged")
    warnings = [
        f"{song} is cut short.",
        f"'78 demo.txt: '[Verse] {LYRIC}' is in no tag.",
        f"{USER} owns /srv/{FOLDER}.",
    ]
    write_report(run, account([0.1], trained=[outside], skipped=[skipped], warnings=warnings, model=f"{private}/ace"))
    failed = ComparedClip(prompt="jazz", seed=0, step=1, strength=1, title="Step 1", error=f"{run.best} is damaged.")
    write_page(tmp_path, run, Comparison(path="", page="", clips=[failed], loudness=None))
    assert found_in([run.report_html, tmp_path / "index.html"], (USER, FOLDER, LYRIC, tmp_path.name)) == []
    page = run.report_html.read_text(encoding="utf-8")
    assert all(text in page for text in ("harbour.wav is cut short", "tide.wav", "2 lines", "<dd>ace</dd>"))


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_doctor_gives_nothing_away_with_no_model_either(flags, private, capsys, monkeypatch):
    monkeypatch.setattr("sys.executable", str(private / "python"))
    result = call(capsys, "doctor", "--python", private / "python", *flags)
    assert "System" in result.out
    assert not any(marker in result.out + result.err for marker in (USER, FOLDER))
