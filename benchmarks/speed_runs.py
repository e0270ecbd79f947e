"""What benchmarks/speed.py measures with: material to train on, and timed runs of Woodshed and of the baselines."""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from PIL import Image

import woodshed
from woodshed_schemas.events import Event
from woodshed_trainer.runtime.hardware import usable_cores

HERE = Path(__file__).parent
_SPIN = "while True: pass"
_VERSE = "[Verse]\nRain on the tin roof, lamp burning low\nOne more time through it, steady and slow\n"


@dataclass(frozen=True)
class Measured:
    seconds: float  # of one step, or of encoding one second
    peak: int = 0  # 0 where it is not measured
    precision: str = ""
    total: float = 0  # from the launch to the end


def write_songs(folder: Path, count: int, seconds: int, seed: int = 0) -> Path:
    """Different songs with different labels, so that the cache can share nothing between them."""
    folder.mkdir()
    moments = np.arange(seconds * 48_000)[:, None] / 48_000
    for number in range(count):
        random, song = np.random.default_rng([count, number, seed]), folder / f"{number}.flac"
        notes = np.sin(2 * np.pi * random.uniform(100, 900, 2) * moments) * np.exp(-6 * (moments % 0.5))
        soundfile.write(song, 0.5 * notes + random.normal(0, 0.02, notes.shape), 48_000)
        labels = {
            "caption": f"a slow folk song with guitar, take {number} of {count}",
            "bpm": 120,
            "keyscale": "D major",
        }
        song.with_suffix(".json").write_text(json.dumps(labels))
        song.with_suffix(".lyrics.txt").write_text(2 * _VERSE)
    return folder


def write_pictures(folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        patches = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(patches).resize((64, 64)).save(folder / f"{number}.png")
    return folder


def script(name: str, *arguments: object) -> str:
    """The last line that a script beside this one prints. It gets as many threads as the trainer takes."""
    environment = {"OMP_NUM_THREADS": str(usable_cores()), **os.environ}
    done = subprocess.run([sys.executable, HERE / name, *map(str, arguments)], env=environment, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines() or ["it may have been killed for memory"]
        raise woodshed.WoodshedError(f"{name} ended with code {done.returncode}: {said[-1]}")
    return done.stdout.decode().splitlines()[-1]


def baseline(name: str, *arguments: object) -> Measured:
    line = json.loads(script(f"baselines/{name}.py", *arguments))
    return Measured(line["seconds_per_step"], line["peak_memory_bytes"])


def _finished(result: woodshed.Result) -> None:
    if result.state != "done":
        raise woodshed.WoodshedError(f"The run ended as {result.state}: {result.error}")


def train(out: Path, **settings: Any) -> Measured:
    """A whole run. A step is the median gap between step events, so the first, which pages weights in, is left out."""
    events: list[Event] = []
    began = time.time()
    result = woodshed.train(out=out, on_event=events.append, **settings)
    total = time.time() - began
    _finished(result)
    precision = json.loads((out / "report.json").read_bytes())["precision"]
    shutil.rmtree(out)  # its checkpoints are a gigabyte at true size
    steps = [event.time for event in events if event.event == "step"]
    (summary,) = (event.summary for event in events if event.event == "done" and event.summary)
    gap = statistics.median(later - earlier for earlier, later in itertools.pairwise(steps))
    return Measured(gap, summary.peak_memory_bytes, precision, total)


def train_briefly(out: Path, steps: int, **settings: Any) -> Measured:
    """A step is the mean of those after the first. The run has no previews, and is ended before its closing."""
    moments = []
    with woodshed.start(out=out, steps=steps, save_every=steps, preview_every=0, **settings) as job:
        for event in job.events():
            if event.event == "step":
                moments.append(event.time)
            elif event.event == "checkpoint" and event.global_step == steps:
                job.stop(force=True)
        result = job.wait()
    saved = out / f"checkpoint-{steps}" / "state.json"
    if not saved.exists():
        raise woodshed.WoodshedError(f"The run ended as {result.state}: {result.error}")
    state = json.loads(saved.read_bytes())
    shutil.rmtree(out)
    dtypes = state["dtypes"]
    precision = "int8" if dtypes["int8_layers"] else dtypes["floats"]
    return Measured((moments[-1] - moments[0]) / (steps - 1), state["progress"]["peak_memory"], precision)


def seconds_to_first_clip(out: Path, **settings: Any) -> float:
    """From the launch of a run, which is then ended."""
    began = time.time()
    with woodshed.start(out=out, **settings) as job:
        paced = next((event.time for event in job.events() if event.event == "pace"), None)
        job.stop(force=True)
        result = job.wait()
    if paced is None:
        raise woodshed.WoodshedError(f"The run ended as {result.state}: {result.error}")
    shutil.rmtree(out)
    return paced - began


def prepare(audio_seconds: int, **settings: Any) -> Measured:
    """`seconds` is the audio's share of the encoding, whose progress is counted in seconds, for each of those."""
    events: list[Event] = []
    began = time.time()
    prepared = woodshed.prepare(on_event=events.append, **settings)
    times = [e.time for e in events if e.event == "phase" and e.phase == "encode" and e.total == audio_seconds]
    encoding = times[-1] - times[0] if times else 0
    return Measured(encoding / audio_seconds, prepared.peak_memory_bytes, total=time.time() - began)


def idle_and_busy(out: Path, steps: int, **settings: Any) -> tuple[float, float]:
    """A step's mean seconds over `steps` on an idle machine, then over as many while another program spins."""
    moments: list[float] = []
    with ExitStack() as others:

        def on_event(event: Event) -> None:
            if event.event == "step":
                moments.append(event.time)
                if event.global_step == 1 + steps:
                    others.callback(others.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN])).kill)

        # The machine may run some steps ahead of the events, so those after the change are left out.
        _finished(woodshed.train(out=out, steps=1 + steps + steps // 5 + steps, on_event=on_event, **settings))
    shutil.rmtree(out)
    return (moments[steps] - moments[0]) / steps, (moments[-1] - moments[-1 - steps]) / steps
