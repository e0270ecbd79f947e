"""`install_trainer`, in an environment whose Python records what it is asked and installs nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, posix, survivors

pytestmark = posix

PYTHON = """#!/bin/sh
cd "$(dirname "$0")/../.."
echo "$* PYTHONPATH=$PYTHONPATH" >> asked
case "$*" in *--build-constraint*)
    echo "Progress 5 of 10"
    if [ -e fail ]; then echo "ERROR: no route" >&2; exit 1; fi
    if [ -e hang ]; then echo "pid $$"; exec sleep 600; fi;;
esac
"""


@pytest.fixture
def folder(tmp_path):
    python = tmp_path / "woodshed-venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(PYTHON)
    python.chmod(0o755)
    return tmp_path


def asked(folder):
    """Since the last look."""
    file = folder / "asked"
    text = file.read_text() if file.exists() else ""
    file.unlink(missing_ok=True)
    return text


def test_it_installs_the_libraries_once_and_reports_each_stage(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/the/hosts/libraries")
    events = []
    python = woodshed.install_trainer(folder, events.append, torch="cpu")
    assert python == folder / "woodshed-venv" / "bin" / "python"
    words = asked(folder)
    assert "torch==2.13.0+cpu --index-url" in words and " diffusers>=" in words
    assert "--editable" not in words and "/the/hosts" not in words
    stages = [(event.done, event.total) for event in events if event.phase == "install"]
    assert stages == [(1, 5), (2, 5), (3, 5), (4, 5), (5, 5)]
    assert [(event.done, event.total) for event in events if event.phase == "download"] == [(5, 10)]
    assert woodshed.install_trainer(folder) == woodshed.install_trainer(folder, torch="cpu") == python
    assert not asked(folder)
    woodshed.install_trainer(folder, torch="xpu")
    assert "torch==2.13.0+xpu" in asked(folder)


def test_a_failure_gives_pips_words_and_is_taken_up_again(folder):
    (folder / "fail").touch()
    with pytest.raises(woodshed.WoodshedError, match=r"ERROR: no route\n.*failed; .*call install_trainer again"):
        woodshed.install_trainer(folder)
    (folder / "fail").unlink()
    asked(folder)
    woodshed.install_trainer(folder)
    assert " diffusers>=" in asked(folder)


def test_a_second_install_waits_for_the_first_and_finishes_it_after_a_cancel(folder):
    (folder / "hang").touch()
    cancel, hanging, waiting = threading.Event(), threading.Event(), threading.Event()
    pips = []

    def notice_pip(event):
        _, found, pid = getattr(event, "detail", "").partition(": pid ")
        if found:
            pips.append(psutil.Process(int(pid)))
            hanging.set()

    with ThreadPoolExecutor(2) as pool:
        try:
            first = pool.submit(woodshed.install_trainer, folder, notice_pip, cancel=cancel)
            assert hanging.wait(LONG)
            (folder / "hang").unlink()
            asked(folder)
            second = pool.submit(woodshed.install_trainer, folder, lambda event: waiting.set())
            assert waiting.wait(LONG) and not asked(folder)
        finally:
            cancel.set()
        assert isinstance(first.exception(LONG), woodshed.CommandStopped) and not survivors(pips)
        assert second.result(LONG).is_file() and " diffusers>=" in asked(folder)


def test_a_mistake_names_its_argument_and_installs_nothing(folder):
    (folder / "file").write_text("mine")
    for place, torch, argument in ((folder, "gpu", "torch"), (folder / "file", None, "folder"), ("", None, "folder")):
        with pytest.raises(woodshed.SettingsError) as refusal:
            woodshed.install_trainer(place, torch=torch)
        assert refusal.value.argument == argument
    assert not asked(folder) and (folder / "file").read_text() == "mine"
