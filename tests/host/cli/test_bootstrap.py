"""bootstrap.py in a copy of its own, with a .venv whose Python records what it is asked and installs nothing."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.cards import CARDS, script_nvidia_smi
from tests.support import ROOT

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs a shell script as the interpreter")


@pytest.fixture
def bootstrap(tmp_path):
    for name in ("bootstrap.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python, asked = tmp_path / ".venv" / "bin" / "python", tmp_path / "asked"
    python.parent.mkdir(parents=True)
    python.write_text(
        f'#!/bin/sh\necho "$*" >> "{asked}"\n'
        'case "$*" in *--editable*) echo pip chatters; exit "$PIP_EXIT";; *woodshed\\ *) exit 3;; esac\n'
        f'case "$*" in *--clear*) : > "{tmp_path}/.venv/woodshed-torch";; esac\n'
        'case "$2" in "import torch") exit "$IMPORT_EXIT";; esac\n'
        'case "$1" in -c) echo "$TORCH_SAYS";; esac\n'
    )
    python.chmod(0o755)

    def run(*words, pip_exit=0, import_exit=0, cards=None, torch_says="", pretend=""):
        """`pretend` is Python that runs first, to make this look like another computer."""
        asked.write_text("")
        if cards is not None:
            script_nvidia_smi(tmp_path, cards)
        start = f"import platform, runpy, sys, sysconfig\n{pretend}\nrunpy.run_path(sys.argv.pop(1), None, '__main__')"
        command = [sys.executable, "-S", "-c", start, tmp_path / "bootstrap.py", *words]
        environment = {"PIP_EXIT": str(pip_exit), "TORCH_SAYS": torch_says, "PATH": str(tmp_path)}
        environment["IMPORT_EXIT"] = str(import_exit)
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        return result, asked.read_text()

    return run


def allow_long_paths(folder):
    (folder / "reg").write_text("#!/bin/sh\necho '    LongPathsEnabled    REG_DWORD    0x1'\n")
    (folder / "reg").chmod(0o755)


@pytest.mark.parametrize("changed", ["pyproject.toml", "constraints.txt"])
def test_it_installs_once_and_again_only_when_the_project_changes(bootstrap, tmp_path, changed):
    result, asked = bootstrap("status", "run")
    assert "torch==2.13.0" in asked and "[mcp,tensorboard,wandb,dev]" in asked
    assert (result.returncode, result.stdout) == (3, "")
    assert bootstrap("test", "-k", "x")[1] == "-m pytest -n 2 --dist worksteal -k x\n"
    with (tmp_path / changed).open("a") as project:
        project.write("\n")
    assert "--editable" in bootstrap("demo")[1]


def test_pip_is_upgraded_first_and_all_but_torch_is_held_to_the_tested_versions(bootstrap, tmp_path):
    asked = bootstrap("--torch", "cpu")[1]
    pip, torch, woodshed = (line for line in asked.splitlines() if "pip install" in line)
    constraints = tmp_path / "constraints.txt"
    assert pip.endswith(f"--constraint {constraints} --upgrade pip")
    assert "--index-url" in torch and "--constraint" not in torch  # that index has few versions of anything else
    assert f"--constraint {constraints} --build-constraint {constraints}" in woodshed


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


@pytest.mark.parametrize(("cards", "build", "driver_too_old"), CARDS)
def test_the_build_suits_the_card_and_its_driver(bootstrap, cards, build, driver_too_old):
    result, asked = bootstrap("demo", cards=cards)
    if build:
        assert f"torch==2.13.0+{build} --index-url https://download.pytorch.org/whl/{build}\n" in asked
    else:
        assert "--index-url" not in asked and "the CPU will train" in result.stderr
    assert ("update it" in result.stderr) == driver_too_old


@pytest.mark.parametrize(
    ("cards", "torch_says", "kept"),
    [
        (None, "2.11.0+cpu", True),
        (None, "2.14.1+rocm7.2 512.0", True),
        (None, "2.6.0+cpu", False),
        (None, "2.15.0+cpu", False),
        (CARDS[0][0], "2.12.0+cu128 512.0", True),
        (CARDS[0][0], "2.13.0+cpu", False),
    ],
)
def test_a_torch_that_works_is_kept(bootstrap, cards, torch_says, kept):
    result, asked = bootstrap("demo", cards=cards, torch_says=torch_says)
    assert ("Installing PyTorch" not in result.stderr) == kept
    assert (f"torch=={torch_says.split()[0]} --editable" in asked) == kept


def test_a_named_build_replaces_the_one_there_and_outlasts_an_update(bootstrap, tmp_path):
    bootstrap("demo")
    asked = bootstrap("--torch", "xpu", cards=CARDS[0][0], torch_says="2.13.0+cu130 512.0")[1]
    assert "torch==2.13.0+xpu --index-url" in asked and asked.endswith("woodshed doctor\n")
    (tmp_path / ".venv" / "woodshed-installed").unlink()
    assert "Keeping PyTorch 2.13.0+xpu" in bootstrap("demo", torch_says="2.13.0+xpu")[0].stderr
    result, asked = bootstrap("--torch", "demo")
    assert "--torch takes" in result.stderr and not asked


def test_naming_pypis_build_removes_another_of_the_same_release(bootstrap):
    asked = bootstrap("--torch", "pypi", torch_says="2.13.0+cu130 512.0")[1]
    assert asked.index("pip uninstall --yes torch") < asked.index("torch==2.13.0\n")
    assert "uninstall" not in bootstrap("--torch", "pypi", torch_says="2.13.0")[1]


MAC = "platform.system = lambda: 'Darwin'; platform.machine = lambda: {!r}; platform.mac_ver = lambda: [{!r}]"
WINDOWS = "platform.system = lambda: 'Windows'; sysconfig.get_platform = lambda: {!r}"


@pytest.mark.parametrize(
    ("pretend", "reason"),
    [
        ("sys.version_info = (3, 15, 0)", "Python 3.11 to 3.14"),
        ("sys.version_info = (3, 10, 0)", "Python 3.11 to 3.14"),
        (MAC.format("arm64", "13.6.1"), "macOS 14"),
        (MAC.format("x86_64", "15.1"), "Intel Macs"),
        (WINDOWS.format("win-arm64"), "Windows on ARM"),
    ],
)
def test_an_install_that_cannot_work_is_refused_before_any_download(bootstrap, pretend, reason):
    result, asked = bootstrap("demo", pretend=pretend)
    assert result.returncode == 1 and reason in result.stderr and not asked


@pytest.mark.parametrize(
    ("pretend", "build"), [(MAC.format("arm64", "15.1"), "cpu"), (WINDOWS.format("win-amd64"), "rocm7.2")]
)
def test_a_build_that_this_system_lacks_is_refused_before_any_download(bootstrap, tmp_path, pretend, build):
    allow_long_paths(tmp_path)
    result, asked = bootstrap("--torch", build, pretend=pretend)
    assert "leave --torch out" in result.stderr and not asked


@pytest.mark.parametrize(
    ("pretend", "blamed"),
    [
        ("", False),
        (WINDOWS.format("win-amd64"), True),
        (WINDOWS.format("win-amd64") + "; import ctypes; ctypes.CDLL = str", False),
    ],
    ids=["linux", "windows-without-the-runtime", "windows-with-it"],
)
def test_a_torch_that_cannot_be_imported_fails_the_install(bootstrap, tmp_path, pretend, blamed):
    allow_long_paths(tmp_path)
    result, asked = bootstrap("demo", pretend=pretend, import_exit=1)
    assert result.returncode == 1 and "Importing PyTorch failed" in result.stderr and "woodshed demo" not in asked
    assert ("Visual C++" in result.stderr) == blamed
    assert "--editable" in bootstrap("demo", pretend=pretend)[1]


def test_a_current_mac_installs(bootstrap):
    assert "--editable" in bootstrap("demo", pretend=MAC.format("arm64", "14.0"))[1]


def test_a_long_path_on_windows_is_refused_unless_long_paths_are_on(bootstrap, tmp_path):
    deep = tmp_path / ("x" * 60)
    pretend = WINDOWS.format("win-amd64") + f"; sys.argv[1] = {str(deep / 'bootstrap.py')!r}"
    shutil.copytree(tmp_path, deep)
    result, asked = bootstrap("demo", pretend=pretend)
    assert "move it somewhere short" in result.stderr and not asked
    allow_long_paths(tmp_path)
    assert "--editable" in bootstrap("demo", pretend=pretend)[1]


def test_a_venv_of_another_python_is_made_again(bootstrap, tmp_path):
    venv = tmp_path / ".venv"
    (venv / "pyvenv.cfg").write_text("version = {}.{}.99\n".format(*sys.version_info))
    assert "-m venv" not in bootstrap("demo")[1]
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\nversion = 3.15.0\n")
    asked = bootstrap("demo", pretend=f"sys.executable = {str(venv / 'bin' / 'python')!r}")[1]
    assert asked.startswith(f"-m venv --clear {venv}\n") and "--editable" in asked


def test_a_venv_whose_python_has_gone_is_made_again_with_the_build_that_was_named(bootstrap, tmp_path):
    venv = tmp_path / ".venv"
    bootstrap("--torch", "xpu")
    (venv / "pyvenv.cfg").write_text("home = {}\nversion = {}.{}.0\n".format(tmp_path / "gone", *sys.version_info))
    asked = bootstrap("demo", pretend=f"sys.executable = {str(venv / 'bin' / 'python')!r}")[1]
    assert asked.startswith(f"-m venv --clear {venv}\n") and "torch==2.13.0+xpu" in asked
    assert (venv / "woodshed-torch").read_text() == "xpu"
