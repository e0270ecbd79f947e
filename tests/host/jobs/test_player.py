"""The warm player's process: what it survives, and when it goes."""

import subprocess
import sys
import threading

import psutil
import pytest

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.support import REFERENCE
from woodshed import CommandStopped, Player, SettingsError
from woodshed.guard.tree import alive
from woodshed.jobs.commands import TrainerDied
from woodshed_schemas.protocol.requests import CacheListing
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.players import dismiss_players

ASKED = {"model": REFERENCE / "acestep" / "checkpoints" / "acestep-v15-turbo", "prompt": "piano", "seconds": 0.4}


def started(player):
    """Its process, after a request that needs no model."""
    player.ask("cache", {}, CacheListing)
    return psutil.Process(player.pid)


def wait_until_gone(process):
    _, left = psutil.wait_procs([process], timeout=60)
    assert not any(map(alive, left))


@pytest.mark.slow
def test_it_stays_warm_through_a_refusal_and_a_cancel_and_starts_again_after_a_crash(tmp_path):
    cancel = threading.Event()
    events = []

    def in_a_pass(act):
        return lambda event: event.event == "phase" and event.phase == "sample" and act()

    with Player() as player:
        player.sample(**ASKED, seed=1, out=tmp_path / "first.wav")
        pid = player.pid
        with pytest.raises(SettingsError, match="noise"):  # which only the trainer can read
            player.sample(**ASKED, noise=__file__, out=tmp_path / "a.wav")
        with pytest.raises(CommandStopped):
            player.sample(**ASKED, steps=1000, out=tmp_path / "b.wav", cancel=cancel, on_event=in_a_pass(cancel.set))
        with pytest.raises(ZeroDivisionError):
            player.sample(**ASKED, steps=1000, out=tmp_path / "b.wav", on_event=in_a_pass(lambda: 1 / 0))
        player.sample(**ASKED, out=tmp_path / "warm.wav", on_event=events.append)
        assert player.pid == pid
        assert [event.done for event in events if event.event == "phase"][:9] == list(range(9))

        process = psutil.Process(pid)
        kill = in_a_pass(lambda: alive(process) and process.kill())
        with pytest.raises(TrainerDied):
            player.sample(**ASKED, steps=1000, out=tmp_path / "b.wav", on_event=kill)
        again = started(player)
    assert again.pid != pid and not again.is_running()
    commands.sample({**ASKED, "out": tmp_path / "cold.wav"}, Watch())
    assert (tmp_path / "warm.wav").read_bytes() == (tmp_path / "cold.wav").read_bytes()
    assert {file.name for file in tmp_path.iterdir()} == {"first.wav", "warm.wav", "cold.wav"}


@pytest.mark.slow
def test_it_leaves_when_it_is_idle_or_a_run_begins():
    with Player(idle_minutes=0.01) as player:
        wait_until_gone(started(player))
    with Player() as player:
        process = started(player)
        dismiss_players()
        wait_until_gone(process)
        assert started(player).pid != process.pid


@pytest.mark.slow
def test_it_goes_with_a_host_that_is_killed():
    program = (
        "from woodshed import CacheListing, Player;"
        "player = Player(); player.ask('cache', {}, CacheListing); print(player.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        process = psutil.Process(int(host.stdout.readline()))
        host.kill()
    wait_until_gone(process)


@pytest.mark.slow
def test_a_hub_adapter_is_downloaded_with_progress(tmp_path):
    events = []
    taken = tmp_path / "taken.wav"  # which ends the request before it needs a model
    taken.touch()
    repos = {"someone/harbour": files_in(REFERENCE / "acestep" / "lora")}
    with serving(repos, tmp_path), Player() as player, pytest.raises(SettingsError, match="exists"):
        player.sample(**ASKED, adapter="someone/harbour", out=taken, on_event=events.append)
    assert any(event.event == "phase" and event.phase == "download" for event in events)
