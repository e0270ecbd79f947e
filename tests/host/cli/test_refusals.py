import json
import subprocess
import sys

import pytest

from tests.host.cli.support import call
from tests.support import ROOT
from woodshed import reference
from woodshed.cli.parser import COMMANDS, parse
from woodshed_schemas.display.descriptions import COMMON
from woodshed_schemas.display.flags import fields_of, flag
from woodshed_schemas.settings import FAMILIES

MISTAKES = {
    "train nowhere --out new/run": "does not exist",
    "train empty --out new/run": "holds no audio",
    "train songs --out new/run --model empty": "holds no ACE-Step",
    "train songs --out new/run --epochs 0.9": "epochs can't be '0.9'",
    "train songs --out new/run --steps 5 --epochs 1": "one length",
    "train songs --out new/run --stpes 5": "did you mean --steps?",
    "train songs --out new/run --resolution 64": "for acestep models",
    "train songs --out new/run --config absent.toml": "can't be read",
    "train songs --out new/run --python nowhere": "not a program",
    "train songs --out empty": "already exists",
    "train songs --out songs --resume auto": "not a run folder",
    "train my songs --out new/run": "put quotes",
    "train songs": "Name the folder for the run",
    "train": "Name the folder of songs",
    "trian": "did you mean train?",
    "status nowhere": "not a run folder",
    "pause nowhere": "not a run folder",
    "stop nowhere": "not a run folder",
    "resume nowhere": "not a run folder",
    "list nowhere": "not a folder",
    "plan nowhere": "does not exist",
    "sample --prompt x --out songs/one.wav": "already exists",
    "export empty --for winamp --out x": "invalid choice",
    "demo --out songs": "already exists",
    "mcp --output-root root --allow nowhere": "does not exist",
    "mcp --output-root root --max-jobs 0": "at least 1",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_sentence_and_leaves_nothing(line, songs, tmp_path, capsys, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    result = call(capsys, *line.split())
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert MISTAKES[line] in result.err
    assert sorted(tmp_path.rglob("*")) == before


def test_a_refusal_is_json_too_when_json_is_asked_for(songs, tmp_path, capsys):
    result = call(capsys, "train", songs, "--out", tmp_path / "run", "--lr", "nan", "--json")
    assert json.loads(result.out).items() >= {"event": "error", "refused": True, "argument": "lr"}.items()


def test_flags_override_the_file_and_their_length_replaces_its_length(tmp_path):
    (tmp_path / "job.toml").write_text('data = "songs"\nepochs = 3\nrank = 8\nclip-seconds = 5', encoding="utf-16")
    values = parse("train", ["--config", str(tmp_path / "job.toml"), "--steps", "7", "--rank", "4"])
    wanted = {"data": str(tmp_path / "songs"), "epochs": None, "steps": "7", "rank": "4", "clip_seconds": 5}
    assert values.items() >= wanted.items()


def test_a_shared_settings_file_cannot_name_an_interpreter(songs, tmp_path, scripted, capsys):
    (tmp_path / "job.toml").write_text(f'python = "{scripted}"')
    result = call(capsys, "plan", songs, "--config", tmp_path / "job.toml")
    assert result.code == 2 and "no setting" in result.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as ended:
        call(capsys, command, "--help")
    assert ended.value.code == 0 and f"usage: woodshed {command}" in capsys.readouterr().out


def test_train_offers_every_setting_with_the_common_ones_first(capsys):
    with pytest.raises(SystemExit):
        call(capsys, "train", "--help")
    text = capsys.readouterr().out
    places = {
        name: text.find(f"\n  {flag(name)}")
        for name in fields_of(FAMILIES.values()).keys() - {"family", "data", "kept_rules"}
    }
    assert min(places.values()) > 0
    assert max(places[name] for name in COMMON - {"data"}) < text.index("More settings")


def test_the_settings_page_is_current():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert page == reference.markdown(), "run: python -m woodshed.reference > docs/settings.md"


def test_the_command_line_and_the_tools_load_no_tensor_library():
    program = "import sys, woodshed.cli, woodshed.tools; sys.exit(bool({'torch', 'numpy', 'mcp'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
