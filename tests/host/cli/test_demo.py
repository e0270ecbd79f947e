"""The commands on the real trainer, around one run of the demo."""

import json
import shlex
import sys

import pytest
import soundfile

from tests.host.cli.support import call, spawn


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home = tmp_path_factory.mktemp("demo")
    (home / "runs" / "demo").mkdir(parents=True)
    process = spawn("demo", cwd=home, env={"HF_HUB_OFFLINE": "1"}, text=True)
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    return home / "runs" / "demo-2", out


@pytest.mark.slow
def test_the_demo_learns_says_what_it_proves_and_leaves_a_run_to_play_and_export(demo, tmp_path, capsys):
    folder, out = demo
    assert not list(folder.with_name("demo").iterdir())
    assert "parameters" in out and "won't make music" in out
    assert shlex.split(out.splitlines()[-1])[-4:] == ["train", "my-songs", "--out", "runs/my-songs"]
    status = json.loads(call(capsys, "status", folder / "run", "--json").out)
    assert status["verdict"] == "learned" and status["message"] in out

    played = ("--adapter", folder / "run" / "best", "--prompt", "[a] tune", "--seconds", 1, "--steps", 2)
    assert call(capsys, "sample", *played, "--out", tmp_path / "a.flac").code == 0
    assert soundfile.info(tmp_path / "a.flac").duration == pytest.approx(1, abs=0.1)

    written = call(capsys, "export", folder / "run", "--for", "comfyui", "--out", tmp_path / "a.safetensors", "--json")
    assert json.loads(written.out)["path"] == str(tmp_path / "a.safetensors")

    assert "which the verdict says to keep" in json.loads(written.out)["message"]

    seen = call(capsys, "inspect", folder / "songs", "--trigger", "[b]xyz").out
    assert "(from tune in C.json)" in seen and "[b]xyz" in seen and "8 songs (32 s) would be used" in seen

    kept = json.loads(call(capsys, "cache", "--cache", folder / "cache", "--json").out)["entries"]
    assert f"Removed {kept} entries" in call(capsys, "cache", "clear", "--cache", folder / "cache").out and kept > 8


def test_doctor_finds_this_environment_whole():
    from woodshed_trainer.doctor.machine import command
    from woodshed_trainer.runtime.watch import Watch

    findings = command({}, Watch()).findings
    assert {finding.topic for finding in findings} == {"Device", "Memory", "Disk", "Decoders", "Models"}
    assert all(finding.level == "ok" or (finding.level == "lack" and finding.remedy) for finding in findings)


def test_doctor_names_a_missing_decoder_and_its_remedy(monkeypatch):
    from woodshed_trainer.doctor.machine import command
    from woodshed_trainer.runtime.watch import Watch

    monkeypatch.setitem(sys.modules, "av", None)
    problems = [finding for finding in command({}, Watch()).findings if finding.level == "problem"]
    assert any(finding.text.startswith("m4a") and " av " in finding.remedy for finding in problems)
    assert not any(finding.text.startswith("wav") for finding in problems)
