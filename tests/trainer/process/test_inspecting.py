import subprocess
import sys

import pytest

from tests.trainer.conftest import write_tune
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch


@pytest.fixture
def songs(tmp_path):
    (tmp_path / "songs").mkdir()
    for number, (name, seconds) in enumerate({"sung": 3, "bare": 21}.items()):
        write_tune(tmp_path / "songs" / f"{name}.wav", number, seconds)
    (tmp_path / "songs" / "bare.lyrics.txt").unlink()
    (tmp_path / "songs" / "sung.lyrics.txt").write_text("down by the harbour\nunder the lantern")
    return tmp_path / "songs"


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"estimate": False}, ["No lyrics were found for bare.wav", "sung.wav will be cut"]),
        ({"speech_model": "nowhere"}, ["With no speech model", "No lyrics were found for bare.wav"]),
    ],
)
def test_inspect_gives_the_warnings_about_the_songs_that_plan_gives(values, said, job, songs):
    values = {"data": songs, "model": job["model"], "clip_seconds": 1, "device": "cpu", "preview_every": 0} | values
    found = commands.inspect(values, Watch())
    planning = Watch()
    commands.plan(values, planning)
    assert found.warnings == [warning for warning in planning.warnings if ".wav" in warning]
    assert all(words in " ".join(found.warnings) for words in said)


def test_inspect_neither_loads_torch_nor_connects_nor_shows_what_it_supposed(songs):
    program = """
import sys
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(event)

sys.addaudithook(refuse)
found = commands.inspect({"data": sys.argv[1], "clip_seconds": 1}, Watch())
print("torch" in sys.modules, found.items[0].lyrics, found.items[1].lines)
"""
    assert subprocess.check_output([sys.executable, "-c", program, songs], text=True).split() == [
        "False",
        "None",
        "None",
    ]
