"""Torments the real trainer, and checks that no work is lost, no process is left and no state is false.

A round is one fault, aimed at one phase. A run suffers several and is then finished, and its weights
must equal those of a run that nothing disturbed. The seed fixes the faults, their aim and their
delays; where exactly each lands is up to the scheduler. Needs Linux, for `prlimit`.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile
from safetensors.numpy import load_file

import woodshed
from woodshed.guard.tree import alive, frozen, until
from woodshed_schemas.events import FINAL, parse_event
from woodshed_schemas.run import FINAL_STATES, RunFolder

MARK = "WOODSHED_CHAOS_RUN"  # inherited by every process of a run, so that a stray is found wherever it went
PATIENCE = 600
PHASES = ("start", "scan", "load", "encode", "validate", "train", "save", "preview", "check")
ODDS = (2, 1, 2, 3, 3, 5, 4, 3, 1)
HOST = """
import json, os, sys, woodshed
settings = json.loads(sys.argv[1])
job = woodshed.resume(settings["out"]) if os.path.exists(settings["out"]) else woodshed.start(**settings)
print(flush=True)
job.wait()
"""


class Broken(Exception):
    """A promise was not kept."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Broken(complaint)


def kill(*pids: int | None) -> None:
    for pid in pids:
        with suppress(psutil.Error):
            psutil.Process(pid).kill()


class Run:
    """A run folder, and the host process of its current start."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self.folder = RunFolder(folder / "run")
        self.settings = {**settings, "out": self.folder.path, "cache": folder / "cache"}
        self.host: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        argv = [sys.executable, "-c", HOST, json.dumps(self.settings, default=str)]
        self.host = subprocess.Popen(argv, stdout=subprocess.PIPE, env={**os.environ, MARK: str(self.folder.path)})
        assert self.host.stdout
        with self.host.stdout as line:
            require(line.readline(), "the run could not be started or resumed")
        self.job = woodshed.attach(self.folder)
        self.read_to = self.job.status.events_from

    def processes(self) -> list[psutil.Process]:
        found = psutil.process_iter(["environ"])
        return [one for one in found if (one.info["environ"] or {}).get(MARK) == str(self.folder.path) and alive(one)]

    def reach(self, phase: str, dice: random.Random) -> str | None:
        """Wait for `phase`, or failing that a later step. Returns the phase reached; None if the run ends first."""
        if phase == "start" and self.job.state == "starting":
            time.sleep(dice.uniform(0, 0.3))
            return phase
        steps, looked = dice.randint(1, 4), time.monotonic()
        with self.folder.events_file.open("rb") as events:
            while True:
                events.seek(self.read_to)
                if not (line := events.readline()).endswith(b"\n"):
                    time.sleep(0.001)
                    if time.monotonic() - looked > 1:
                        looked = time.monotonic()
                        if self.job.state in FINAL_STATES:
                            return None
                    continue
                self.read_to += len(line)
                if (event := json.loads(line))["event"] in FINAL:
                    return None
                steps -= event["event"] == "step"
                if event["event"] == "step" and steps <= 0 and phase in (*PHASES[:4], "train"):
                    return "train"
                if event.get("phase") == phase and event["done"] < event["total"]:
                    return phase

    def settle(self, expected: set[str]) -> str:
        """See this start end, and check everything that it left."""
        assert self.host
        result = self.job.wait(PATIENCE)
        self.host.wait(PATIENCE)
        self.host = None
        require(until(lambda: not self.processes(), 5, 0.05), f"stray processes: {self.processes()}")
        status = woodshed.status(self.folder)
        require(status.state == result.state, f"status says {status.state}, but the job ended {result.state}")
        # The fault may have come too late to matter; the weights then show whether `done` is true.
        require(result.state in {*expected, "done"}, f"{result.state}, not {expected}: {result.error}")
        require(result.error or result.state in ("done", "stopped"), "it failed with no cause given")
        self.folder.read_settings()
        lines = self.folder.events_file.read_bytes().splitlines()
        require(all(map(parse_event, lines)), "events.jsonl has an unreadable line")
        events = list(self.job.events())
        require(sum(event.event in FINAL for event in events) == 1, "there was not exactly one final event")
        for checkpoint in self.folder.checkpoints():
            for name, checksum in json.loads((checkpoint / "checksums.json").read_bytes()).items():
                require(zlib.crc32((checkpoint / name).read_bytes()) == checksum, f"{checkpoint / name} is damaged")
        if result.state == "stopped" and (steps := [event.global_step for event in events if event.event == "step"]):
            require(self.folder.checkpoint(steps[-1]).is_dir(), f"the stop did not save step {steps[-1]}")
        return result.state


# A fault returns the states in which the job may end, or nothing if the job should carry on.
Fault = Callable[[Run, random.Random], set[str]]


def stop(run: Run, dice: random.Random) -> set[str]:
    for _ in range(dice.choice((1, 1, 2))):
        run.job.stop()
    return {"stopped"}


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


def pause(run: Run, dice: random.Random) -> set[str]:
    freeze(run)
    run.job.resume()
    require(woodshed.status(run.folder).state != "paused", "it is still paused after a resume")
    return set()


def release(run: Run, dice: random.Random) -> set[str]:
    trainer = run.job.pid
    run.job.pause(release=True)
    if (state := run.job.state) == "paused":
        require(trainer not in [process.pid for process in run.processes()], "the trainer kept its memory")
    else:
        require(run.job.wait(PATIENCE).state == "done", f"a release left it {state}")
    run.read_to = run.folder.events_file.stat().st_size
    run.job.resume()
    return set()


def stop_while_paused(run: Run, dice: random.Random) -> set[str]:
    freeze(run)
    return stop(run, dice)


def kill_trainer(run: Run, dice: random.Random) -> set[str]:
    kill(run.job.pid)
    return {"failed"}


def kill_host(run: Run, dice: random.Random) -> set[str]:
    assert run.host
    if dice.random() < 0.5:
        freeze(run)
    run.host.kill()
    return {"stopped"}


def kill_both(run: Run, dice: random.Random) -> set[str]:
    assert run.host
    status = run.job.status
    victims = [run.host.pid, status.pid, *dice.choice(([], [status.guard_pid]))]
    kill(*dice.sample(victims, len(victims)))
    return {"interrupted"}


def kill_guard(run: Run, dice: random.Random) -> set[str]:
    if dice.random() < 0.5:
        freeze(run)
    kill(run.job.status.guard_pid)
    return {"interrupted"}


def fail_a_write(run: Run, dice: random.Random) -> set[str]:
    """From now on the kernel refuses to let any of the trainer's files grow past a few kilobytes."""
    limit = dice.choice((0, 100, 3000, 20_000))
    with suppress(psutil.Error):
        psutil.Process(run.job.pid).rlimit(psutil.RLIMIT_FSIZE, (limit, limit))
    return {"failed"}


FAULTS: tuple[Fault, ...] = (
    *(stop, pause, release, stop_while_paused),
    *(kill_trainer, kill_host, kill_both, kill_guard, fail_a_write),
)


def make_job(folder: Path) -> dict[str, Any]:
    """Five short tunes and a miniature model, with every phase of a real run."""
    from woodshed_trainer.families.acestep.miniature import write_miniature

    (songs := folder / "songs").mkdir()
    for number in range(5):
        notes = np.repeat(np.random.default_rng(number).uniform(150, 900, 6), 12_000)
        soundfile.write(songs / f"{number}.wav", 0.4 * np.sin(np.cumsum(notes) * 2 * np.pi / 48_000), 48_000)
        (songs / f"{number}.caption.txt").write_text(f"tune number {number}")
    sizes = {"steps": 24, "accumulate": 3, "rank": 8, "clip_seconds": 1, "holdout": 1, "lr": 3e-3}
    duties = {"save_every": 3, "validate_every": 4, "preview_every": 6, "preview_steps": 2, "preview_seconds": 1}
    machine = {"device": "cpu", "threads": 1, "estimate": False}
    return {"data": songs, "model": write_miniature(folder / "model"), **sizes, **duties, **machine}


def finish(run: Run) -> dict[str, bytes]:
    if run.host is None and (not run.folder.path.exists() or woodshed.status(run.folder).state != "done"):
        run.launch()
    if run.host:
        run.settle(set())
    folders = (run.folder.adapter, run.folder.best)
    tensors = {folder.name: load_file(folder / "adapter_model.safetensors") for folder in folders}
    return {f"{folder}/{name}": array.tobytes() for folder in tensors for name, array in tensors[folder].items()}


def torment(run: Run, rounds: int, dice: random.Random, tally: Counter[tuple[str, str]]) -> None:
    for _ in range(rounds):
        own = random.Random(dice.random())  # so that one round's luck can't change the next one's plan
        fault, aim = own.choice(FAULTS), own.choices(PHASES, ODDS)[0]
        if run.host is None:
            run.launch()
        if (phase := run.reach(aim, own)) is None:
            return
        time.sleep(own.uniform(0, 0.01))
        tally[fault.__name__, phase] += 1
        print(f"round {tally.total()}: {fault.__name__} in {phase}", end=": ", flush=True)
        ending = run.settle(expected) if (expected := fault(run, own)) else "carried on"
        print(ending, flush=True)
        if ending == "done":
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder, dice = Path(tempfile.mkdtemp(prefix="woodshed-chaos-")), random.Random(options.seed)
    tally: Counter[tuple[str, str]] = Counter()
    settings, runs = make_job(folder), 0
    run = Run(settings, folder / "unbroken")
    try:
        unbroken = finish(run)
        while (left := options.rounds - tally.total()) > 0:
            runs += 1
            run = Run(settings, folder / str(runs))
            torment(run, min(left, 10), dice, tally)
            require(finish(run) == unbroken, "the weights differ from an unbroken run's")
            print(f"run {runs}: the weights equal an unbroken run's", flush=True)
    except Broken as broken:
        sys.exit(f"\nBROKEN: {broken}. The run is kept in {run.folder.path}.")
    finally:
        kill(*(process.pid for process in run.processes()))
    shutil.rmtree(folder)
    print(f"\n{'':18}" + "".join(f"{phase:>9}" for phase in PHASES))
    for name in (fault.__name__ for fault in FAULTS):
        print(f"{name:18}" + "".join(f"{tally[name, phase]:9}" for phase in PHASES))
    print(f"\n{tally.total()} rounds in {runs} runs: no stray process, false state, unreadable run or changed weight.")


if __name__ == "__main__":
    main()
