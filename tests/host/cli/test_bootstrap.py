"""bootstrap.py in a copy of its own, with a .venv whose Python records what it is asked and installs nothing."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs a shell script as the interpreter")


@pytest.fixture
def bootstrap(tmp_path):
    for name in ("bootstrap.py", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    python, asked = tmp_path / ".venv" / "bin" / "python", tmp_path / "asked"
    python.parent.mkdir(parents=True)
    python.write_text(
        f'#!/bin/sh\necho "$*" >> "{asked}"\n'
        'case "$*" in *--editable*) echo pip chatters; exit "$PIP_EXIT";; *woodshed\\ *) exit 3;; esac\n'
    )
    python.chmod(0o755)

    def run(*words, pip_exit=0):
        asked.write_text("")
        command = [sys.executable, "-S", tmp_path / "bootstrap.py", *words]
        result = subprocess.run(command, capture_output=True, text=True, env={"PIP_EXIT": str(pip_exit)})
        return result, asked.read_text()

    return run


def test_it_installs_once_and_again_only_when_the_project_changes(bootstrap, tmp_path):
    result, asked = bootstrap("status", "run")
    assert "torch==2.13.0" in asked and "[mcp,tensorboard,wandb,dev]" in asked
    assert (result.returncode, result.stdout) == (3, "")
    assert bootstrap("test", "-k", "x")[1] == "-m pytest -n 2 -k x\n"
    with (tmp_path / "pyproject.toml").open("a") as project:
        project.write("\n")
    assert "--editable" in bootstrap("demo")[1]


def test_an_unfinished_install_is_taken_up_again(bootstrap, tmp_path):
    result, asked = bootstrap("demo", pip_exit=1)
    assert result.returncode == 1 and "run this again" in result.stderr and "woodshed demo" not in asked
    packages = tmp_path / ".venv" / "lib" / "python3" / "site-packages"
    for name in ("half-1.dist-info/METADATA", "whole-1.dist-info/RECORD", "whole-1.dist-info/INSTALLER"):
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / name).touch()
    asked = bootstrap("demo")[1]
    assert "--editable" in asked and asked.endswith("woodshed demo\n")
    assert [path.name for path in packages.iterdir()] == ["whole-1.dist-info"]
