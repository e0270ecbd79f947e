"""Time the studio's pages in Chromium, with 2,000 songs and a run of 20,000 steps.

    python benchmarks/studio.py

Each page is the first that a newly started studio is asked for, so nothing of it is in memory yet.
The CPU time is the studio's and the browser's together, so other work on the machine sways it less than the wait.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile
from playwright.sync_api import Page, sync_playwright

from woodshed_schemas.events import Pace, Step, Stopped, Validation
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import AceStepSettings

SONGS = 2000
STEPS = 20_000


def write_songs(folder: Path, count: int = SONGS) -> None:
    """Short, since a page's time does not depend on their length."""
    folder.mkdir()
    random = np.random.default_rng(0)
    time_axis = np.arange(4000) / 8000
    rows = ["File,Caption,BPM,Key"]
    for number in range(count):
        sound = sum(0.1 * np.sin(2 * np.pi * pitch * time_axis) for pitch in random.uniform(80, 3500, 5))
        soundfile.write(folder / f"song{number:04}.wav", sound, 8000)
        rows.append(f"song{number:04}.wav,a chord of five sine waves,100,C major")
    (folder / "songs.csv").write_text("\n".join(rows))


def write_run(run: RunFolder, songs: Path) -> None:
    run.claim(AceStepSettings(family="acestep", model="acestep", data=songs))
    with run.events_file.open("w") as file:
        for step in range(1, STEPS + 1):
            events = [*(Pace(done=clip, total=4) for clip in range(4)), Step(global_step=step, loss=step**-0.1)]
            events += [Validation(global_step=step, loss=step**-0.1)] * (step % 1000 == 0)
            file.writelines(event.as_json() + "\n" for event in events)
        file.write(Stopped(global_step=STEPS).as_json() + "\n")
    run.status_file.write_text(json.dumps({"state": "stopped", "global_step": STEPS, "total_steps": STEPS}))


@contextmanager
def studio(page: Page, root: Path, songs: Path) -> Iterator[str]:
    flags = ["--output-root", root, "--allow", songs, "--port", "0", "--no-browser"]
    command = [sys.executable, "-m", "woodshed", "studio", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            page.goto(address)
            yield address.partition("/?")[0]
        finally:
            process.terminate()


def cpu_seconds() -> float:
    """Of every process that this one started, with those that have ended."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        songs = Path(scratch, "songs")
        root = Path(scratch, "runs")
        write_songs(songs)
        write_run(RunFolder(root / "night"), songs)
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        with studio(page, root, songs):
            page.get_by_text("Use this folder").click()
            page.locator("#songs").wait_for(timeout=0)
        for screen, proof in (("songs", "#songs"), ("run", "#training .curve")):
            with studio(page, root, songs) as origin:
                for visit in ("first", "second"):
                    spent = cpu_seconds()
                    began = time.monotonic()
                    page.goto(f"{origin}/{screen}")
                    wait = time.monotonic() - began
                    print(f"/{screen}, {visit} visit: {wait:.2f} s, with {cpu_seconds() - spent:.2f} s of CPU")
                    page.locator(proof).wait_for(state="attached")


if __name__ == "__main__":
    main()
