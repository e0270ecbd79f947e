"""Faults that strike a job's processes. Each returns the state in which it must end, or None if it must carry on."""

import random
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
from chaos_runs import PATIENCE, Run, kill, require

import woodshed
from woodshed.guard.tree import frozen


def stop(run: Run, dice: random.Random) -> str | None:
    for _ in range(dice.choice((1, 1, 2))):
        run.job.stop()
    asked = time.time()
    later = sum(event.event == "step" and event.time > asked for event in run.job.events())
    require(later <= 1, f"{later} steps ended after the stop, where only the clip under way may")
    return "stopped"


def freeze(run: Run) -> None:
    run.job.pause()
    status = woodshed.status(run.folder)
    if status.state != "paused":
        require(run.job.wait(PATIENCE).state == "done", f"a pause left it {status.state}")
        return
    trainer = psutil.Process(status.pid)
    used = trainer.cpu_times()
    time.sleep(0.1)
    if woodshed.status(run.folder).state == "paused":  # unless its last event was already on the way
        require(frozen(trainer) and trainer.cpu_times() == used, "status says paused, but the trainer runs")


def pause(run: Run, dice: random.Random) -> str | None:
    freeze(run)
    run.job.resume()
    require(woodshed.status(run.folder).state != "paused", "it is still paused after a resume")
    return None


def release(run: Run, dice: random.Random) -> str | None:
    trainer = run.job.pid
    run.job.pause(release=True)
    if (state := run.job.state) == "paused":
        require(trainer not in [process.pid for process in run.processes()], "the trainer kept its memory")
    else:
        require(run.job.wait(PATIENCE).state == "done", f"a release left it {state}")
    run.phase_now()
    run.job.resume()
    return None


def stop_while_paused(run: Run, dice: random.Random) -> str | None:
    freeze(run)
    return stop(run, dice)


def kill_trainer(run: Run, dice: random.Random) -> str | None:
    kill(run.job.pid)
    return "failed"


def kill_host(run: Run, dice: random.Random) -> str | None:
    assert run.host
    if dice.random() < 0.5:
        freeze(run)
    run.host.kill()
    return "stopped"


def kill_both(run: Run, dice: random.Random) -> str | None:
    assert run.host
    status = run.job.status
    victims = [run.host.pid, status.pid, *dice.choice(([], [status.guard_pid]))]
    kill(*dice.sample(victims, len(victims)))
    return "interrupted"


def kill_guard(run: Run, dice: random.Random) -> str | None:
    if dice.random() < 0.5:
        freeze(run)
    kill(run.job.status.guard_pid)
    return "interrupted"


def fail_a_write(run: Run, dice: random.Random) -> str | None:
    """From now on the kernel refuses to let any of the trainer's files grow past a few kilobytes."""
    limit = dice.choice((0, 100, 3000, 20_000))
    with suppress(psutil.Error):
        psutil.Process(run.job.pid).rlimit(psutil.RLIMIT_FSIZE, (limit, limit))
    if error := run.job.wait(PATIENCE).error:
        require("too large" in error or "could not be written" in error, f"the cause was not named: {error}")
    return "failed"


Fault = Callable[[Run, random.Random], str | None]
PROCESS_FAULTS: tuple[Fault, ...] = (
    *(stop, pause, release, stop_while_paused),
    *(kill_trainer, kill_host, kill_both, kill_guard, fail_a_write),
)
