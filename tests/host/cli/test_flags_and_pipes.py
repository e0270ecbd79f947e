import os

import pytest

import woodshed
from tests.host.cli.support import call, spawn
from tests.host.scripted import posix
from woodshed.cli.parser import parse
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.process import app_flags, script


@pytest.mark.parametrize(
    "line",
    [
        "sample --out x.wav --adapter a --adapter b",
        "train songs --out run --steps=5 --steps 6",
        "plan songs --include q_proj --include k_proj",
        "inspect songs --config a.toml --config b.toml",
        "label songs --out a --out b",
        "export run --out x --for acestep --for comfyui",
        "compare run --out x --strengths 1 --strengths 2",
        "resume run --python a --python b",
        "doctor --model a --model b",
        "studio --port 1 --port 2",
        "mcp --output-root a --output-root b",
    ],
)
def test_a_repeated_flag_that_takes_one_value_is_refused(line, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = call(capsys, *line.split())
    assert result.code == 2
    assert f"{line.split()[-2]} is given more than once" in result.err


def test_a_switch_can_not_be_both_on_and_off():
    with pytest.raises(SettingsError, match="Both --estimate and --no-estimate"):
        parse("inspect", ["songs", "--estimate", "--no-estimate"])


def test_flags_that_gather_values_may_be_repeated():
    given = parse("compare", ["run", "--out", "x", "--prompt", "a", "--prompt", "b"])
    assert given["prompt"] == ["a", "b"]
    assert parse("inspect", ["songs", "--skip", "a", "--skip", "b"])["skip"] == ["a", "b"]


def test_the_script_refuses_a_repeat_unless_the_picture_app_calls_it():
    with pytest.raises(SettingsError, match="--config is given more than once"):
        script._parser().parse_args(["--spec", "a.json", "--config", "b.toml"])
    words = ["--train_data_dir", "a", "--output_dir", "b", "--resolution", "32", "--resolution", "64"]
    assert app_flags._parser().parse_args(words).resolution == 64


def unread(*words):
    """The exit code of a command whose output goes to a pipe that is already closed."""
    reading, writing = os.pipe()
    os.close(reading)
    with spawn(*words, stdout=writing, stderr=writing) as process:
        os.close(writing)
        return process.wait()


@posix
@pytest.mark.parametrize("line", ["--version", "train --help", "list .", "list . --json"])
def test_a_closed_pipe_is_a_stop(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert unread(*line.split()) == 3


@posix
def test_a_closed_pipe_leaves_a_run_stopped_and_does_not_hide_a_refusal(songs, scripted, tmp_path):
    train = ("train", songs, "--out", tmp_path / "run", "--python", scripted)
    assert unread(*train) == 3
    assert woodshed.status(tmp_path / "run").state == "stopped"
    assert unread(*train) == 2
