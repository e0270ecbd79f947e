"""`woodshed doctor --model`, as it is typed."""

import getpass
import json
import os
import sys
import tempfile

import pytest

from tests.host.cli.support import call
from woodshed_schemas.display.private import redactor

PRIVATE = "Ann O'Nym's (secret) album"

# Stands for a trainer that has got through one check and left a file, and then does as its last line says.
TRAINER = """#!{python}
import json, os, pathlib, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
asked = json.load(sys.stdin)
check = dict(name="Files", kind="mechanical", status="ok", text="whole")
tried = dict(model=asked["model"], family="ddpm", device=asked["device"], precision="fp32", threads=1, checks=[check])
pathlib.Path(asked["folder"], "checkup.json").write_text(json.dumps(dict(findings=[], model=tried)))
{ending}
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where temporary files go, and Woodshed's cache would."""
    folder = tmp_path / PRIVATE / "scratch"
    folder.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("WOODSHED_CACHE", str(folder / "my cache"))
    return folder


def trainer(folder, ending):
    if os.name == "nt":
        pytest.skip("needs a script as the interpreter")
    path = folder / "trainer"
    path.write_text(TRAINER.format(python=sys.executable, ending=ending))
    path.chmod(0o755)
    return path


@pytest.fixture
def cut_model(tmp_path):
    """Ask for it before `scratch`, since importing diffusers makes a temporary folder."""
    from tests.trainer.families.ddpm.support import tiny_unet, write_pipeline

    model = write_pipeline(tmp_path / PRIVATE / "my model", tiny_unet(16, 2))
    weights = model / "unet" / "diffusion_pytorch_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    return model


@pytest.mark.slow
def test_the_json_has_the_figures_and_the_cause_but_nothing_private(cut_model, scratch, tmp_path, capsys):
    result = call(capsys, "doctor", "--model", cut_model, "--device", "cpu", "--precision", "fp32", "--json")
    answer = json.loads(result.out)
    assert (result.code, answer["ok"]) == (1, False)
    assert any("torch 2." in finding["text"] for finding in answer["findings"])
    tried = answer["model"]
    assert (tried["model"], tried["device"], tried["precision"]) == ("<model>", "cpu", "fp32")
    assert tried["checks"][0]["status"] == "error" and "<model>/unet" in tried["checks"][0]["text"]
    assert tried["peak_memory_bytes"] > 0
    for private in ("Nym", "secret", "album", "my cache", tmp_path.name, sys.prefix, getpass.getuser()):
        assert private not in result.out + result.err
    assert not list(scratch.iterdir())


def test_a_trainer_killed_for_memory_leaves_the_checks_that_it_finished(scratch, tmp_path, capsys):
    killed = trainer(tmp_path, "os.kill(os.getpid(), signal.SIGKILL)")
    result = call(capsys, "doctor", "--model", "ddpm", "--device", "cpu", "--python", killed)
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert result.code == 1
    assert {"ddpm, on cpu in fp32", "Files ok 0 s whole"} <= set(lines)
    assert "killed for memory" in result.out
    assert not list(scratch.iterdir())


@pytest.mark.slow
def test_a_stop_leaves_nothing_even_if_the_trainer_has_to_be_killed(scratch, tmp_path, capsys):
    stubborn = trainer(tmp_path, "os.kill(os.getppid(), signal.SIGTERM); time.sleep(600)")
    assert call(capsys, "doctor", "--model", "ddpm", "--python", stubborn).code == 3
    assert not list(scratch.iterdir())


def test_a_refusal_names_no_private_path_either(scratch, capsys):
    result = call(capsys, "doctor", "--model", scratch / "no such model", "--json")
    assert (result.code, json.loads(result.out)["argument"]) == (2, "model")
    assert "<model>" in result.out and "secret" not in result.out and "such model" not in result.out


@pytest.mark.parametrize("words", [["--device", "cpu"], ["--model", "ddpm", "--precision", "fp7"], ["--model", ""]])
def test_a_flag_that_makes_no_sense_is_refused_before_any_trainer_starts(words, capsys):
    result = call(capsys, "doctor", *words, "--python", "no-such-interpreter", "--json")
    assert (result.code, json.loads(result.out)["argument"]) == (2, words[-2][2:])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("/mnt/my disk/ace/base/config.json is damaged.", "<model>/config.json is damaged."),
        ("The model at /mnt/my disk/ace/vae lacks it", "The model at <path> lacks it"),
        ("free in /data/hub of mine/models--a--b; so", "free in <path>; so"),
        ("No such file: '/home/Ann Nym/songs/a.wav'", "No such file: '<path>'"),
        ("Python 3.11 (/opt/secret/bin/python)", "Python 3.11 (<path>)"),
        (r"at C:\Users\ann\x.bin, or \\nas\ann\y.", "at <path>, or <path>."),
        ("no answer from https://ann:key@proxy.example/x.", "no answer from <address>."),
        ("Ann/private-model is gated, and cannot load", "<user>/private-model is gated, and cannot load"),
        ("see https://huggingface.co/a/b on cuda:0, 1 / 2", "see https://huggingface.co/a/b on cuda:0, 1 / 2"),
    ],
)
@pytest.mark.skipif(os.name == "nt", reason="its paths are absolute only on POSIX")
def test_paths_addresses_and_the_users_name_are_masked(text, wanted, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Nym")
    monkeypatch.setenv("LOGNAME", "ann")
    monkeypatch.setenv("HF_HOME", "/data/hub of mine")
    assert redactor("/mnt/my disk/ace/base", None)(text) == wanted


def test_a_model_files_own_name_is_masked_but_a_hub_id_is_not():
    assert redactor("a/b/our band.safetensors", None)("checking our band.safetensors") == "checking <model>"
    assert redactor("google/ddpm-cifar10-32", None)("google/ddpm-cifar10-32") == "google/ddpm-cifar10-32"
