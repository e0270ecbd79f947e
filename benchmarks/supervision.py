"""Measures supervision on the real trainer: how soon a pause holds and an event arrives, and what waiting costs.

The host is this process. The miniature is made in another, so that no tensor library counts toward its memory.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

import woodshed

MAKE_JOB = """
import json, pathlib, sys
from chaos_jobs import songs_job
from woodshed_trainer.families.acestep.miniature import write_miniature
folder = pathlib.Path(sys.argv[1])
print(json.dumps(songs_job(folder) | {"model": write_miniature(folder / "model")}, default=str))
"""


def spread(seconds: list[float]) -> str:
    ordered = sorted(1000 * value for value in seconds)
    median = statistics.median(ordered)
    p99 = ordered[int(0.99 * (len(ordered) - 1))]
    return f"median {median:.1f} ms, 99th percentile {p99:.1f} ms, worst {ordered[-1]:.1f} ms, of {len(ordered)}"


def megabytes(*processes: psutil.Process) -> list[float]:
    return [round(process.memory_info().rss / 1e6, 1) for process in processes]


def pauses(job: woodshed.Job, count: int) -> list[float]:
    """From the call to its return, when the kernel shows the trainer as stopped."""
    trainer = psutil.Process(job.pid)
    dice = random.Random(0)
    seconds = []
    for _ in range(count):
        time.sleep(dice.uniform(0.02, 0.1))
        began = time.perf_counter()
        job.pause()
        seconds.append(time.perf_counter() - began)
        if trainer.status() != psutil.STATUS_STOPPED:
            sys.exit("A pause returned before the trainer was frozen.")
        job.resume()
    return seconds


def delays(job: woodshed.Job, count: int) -> list[float]:
    """From the moment that the trainer made an event to the moment that the caller has it."""
    seconds: list[float] = []
    began = None
    for event in job.events():
        if began is None and time.time() - event.time < 0.05:  # past the replay of earlier events
            began = time.time()
        elif began and event.time > began:
            seconds.append(time.time() - event.time)
        if len(seconds) == count:
            break
    return seconds


def idle_share(job: woodshed.Job, processes: list[psutil.Process], seconds: float) -> str:
    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = used()
    try:
        job.wait(seconds)
    except TimeoutError:
        return f"{100 * (used() - before) / seconds:.2f}% of a core"
    sys.exit("The job ended while it was being measured.")


def measure(settings: dict[str, Any], steps: int) -> None:
    with woodshed.start(**settings) as job:
        host = psutil.Process()
        guard = psutil.Process(job.status.guard_pid)
        trainer = psutil.Process(job.pid)
        print("Resident MB with nobody reading events (host, guard, trainer):")
        for mark in range(steps // 8, steps + 1, steps // 8):
            while job.status.global_step < mark:
                if job.state not in ("starting", "running"):
                    sys.exit(f"The job is {job.state}: {job.wait().error}")
                time.sleep(0.25)
            print(f"  step {mark:5}: {megabytes(host, guard, trainer)}", flush=True)

        print("Event to caller:", spread(delays(job, 500)))
        print("Pause:", spread(pauses(job, 100)))
        # To host and guard, a frozen trainer looks like one in the middle of a long step.
        job.pause()
        print("Idle host and guard:", idle_share(job, [host, guard], 20), f"and {sum(megabytes(host, guard)):.1f} MB")
        job.resume()
        print("Event to an attached caller:", spread(delays(woodshed.attach(job.run), 500)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="over which memory is watched")
    steps = max(8, parser.parse_args().steps)
    with tempfile.TemporaryDirectory() as folder:
        made = subprocess.check_output([sys.executable, "-c", MAKE_JOB, folder], cwd=Path(__file__).parent)
        duties = {"accumulate": 1, "save_every": 250, "validate_every": 250, "preview_every": 0}
        places = {"out": Path(folder, "run"), "cache": Path(folder, "cache")}
        measure(json.loads(made) | duties | places | {"steps": 10**6}, steps)


if __name__ == "__main__":
    main()
