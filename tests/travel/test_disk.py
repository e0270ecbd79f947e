import io
import json
import re
import subprocess

import pytest
from huggingface_hub import constants

import woodshed
from tests.host.studio.support import visiting, words
from tests.support import ROOT, contents
from tests.trainer.conftest import stop_at
from tests.trainer.devices.journey import tiny_settings
from tests.travel.support import trained
from woodshed.cli import main
from woodshed.studio.work.studio import Studio
from woodshed_schemas.display.units import size
from woodshed_schemas.runs.sizes import bytes_in
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.state.looking_back import latest_record


@pytest.mark.slow
def test_tidy_asks_first_and_leaves_what_plays_and_exports(tmp_path, monkeypatch, capsys):
    run = tmp_path / "run"
    previews = {"preview_every": 2, "preview_steps": 1, "preview_seconds": 1, "validation_levels": "0.5"}
    trained(run, **tiny_settings("acestep", tmp_path) | previews | {"holdout": 1, "validate_every": 2})
    record = latest_record(run)

    def played(name):
        request = {"adapter": run, "steps": 1, "seconds": 1, "seed": 0, "out": tmp_path / f"{name}.wav"}
        commands.sample(request, Watch())
        commands.export({"run": run, "target": "comfyui", "out": tmp_path / name / "a.safetensors"}, Watch())
        return request["out"].read_bytes(), (tmp_path / name / "a.safetensors").stat().st_size

    heard = played("before")
    before = contents(run)
    whole = bytes_in(run)
    for answer, code in (("", 2), ("n\n", 0)):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert main(["tidy", str(run)]) == code
        assert "checkpoint-2" in capsys.readouterr().out
        assert contents(run) == before

    promised = woodshed.tidy(run, dry_run=True).bytes
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert main(["tidy", str(run)]) == 0
    assert bytes_in(run) == whole - promised + bytes_in(run / "record")
    assert not list(run.glob("checkpoint-*"))
    copies = list(run.rglob("*.safetensors"))
    assert len(copies) == 3
    assert len({file.stat().st_ino for file in copies}) == 1
    assert played("after") == heard
    assert latest_record(run) == record
    assert woodshed.tidy(run).savings == []
    with pytest.raises(woodshed.SettingsError, match=r"was tidied.*init_adapter"):
        woodshed.resume(run, out=tmp_path / "longer", steps=4)
    home = woodshed.unpack(woodshed.pack(run, out=tmp_path / "run.zip").path, out=tmp_path / "home")
    assert latest_record(home.path) == record


def test_disk_totals_each_file_once_and_a_run_that_is_not_finished_is_not_tidied(tmp_path, monkeypatch, capsys):
    model = tmp_path / "hub" / "models--someone--model"
    (model / "blobs").mkdir(parents=True)
    (model / "blobs" / "abc").write_bytes(bytes(5000))
    (model / "weights").hardlink_to(model / "blobs" / "abc")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(model.parent))
    monkeypatch.setenv("WOODSHED_CACHE", str(tmp_path / "no cache"))
    run = tmp_path / "runs" / "one"
    trained(run, stop_at(run, 1), **tiny_settings("ddpm", tmp_path), cache=tmp_path / "cache")

    assert main(["disk", str(run.parent), "--json"]) == 0
    disk = json.loads(capsys.readouterr().out)
    assert disk["models_bytes"] == 5000
    assert disk["cache_bytes"] == sum(map(len, contents(tmp_path / "cache").values())) > 0
    assert disk["runs_bytes"] == sum(map(len, contents(run).values()))
    assert "`woodshed cache clear`" in disk["advice"][0]
    assert main(["tidy", str(run), "--yes"]) == 2
    assert (run / "checkpoint-1").is_dir()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no clone")
def test_the_version_names_the_commit(capsys):
    main(["--version"])
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True)
    assert f"(commit {head[:12]})" in capsys.readouterr().out


@pytest.mark.slow
def test_the_runs_screen_offers_the_totals_and_tidying(tmp_path):
    run = tmp_path / "runs" / "one"
    trained(run, **tiny_settings("ddpm", tmp_path))
    with visiting(Studio(run.parent, [tmp_path])) as visitor:
        assert {"/disk", "/tidy?run=one"} <= set(re.findall(r'href="(.*?)"', visitor.page("/runs")))
        assert f"Runs: {size(bytes_in(run))}" in words(visitor.page("/disk"))
        assert "checkpoint-2" in words(visitor.page("/tidy", run="one"))
        assert (run / "checkpoint-2").is_dir()
        assert visitor.send_form("/run/tidy", run="one") == {"go": "/disk"}
        assert not (run / "checkpoint-2").exists()
        assert "/tidy" not in visitor.page("/runs") + visitor.page("/disk")
