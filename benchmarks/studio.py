"""Time the studio's pages in Chromium, with 2,000 songs and a run of 20,000 steps, and see what an open one costs.

    python benchmarks/studio.py [pages] [idle] [edits]

`idle` gives what an open tab costs among 500 ended runs, and `edits` what an edit costs in a small folder and a large.
Each page is the first that a newly started studio is asked for, so nothing of it is in memory yet.
The CPU time is the studio's and the browser's together, so other work on the machine sways it less than the wait.
"""

import json
import os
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

import woodshed
from woodshed_schemas.events import Pace, Step, Stopped, Validation
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import AceStepSettings

MODEL = Path(__file__).parents[1] / "tests" / "reference" / "acestep" / "checkpoints" / "acestep-v15-base"
SONGS = 2000
STEPS = 20_000
ENDED_RUNS = 500
IDLE_SECONDS = 30
EDITS = 10
FOLDER_SIZES = (250, 20_000)  # both too large to be scanned again after each edit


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
def studio(page: Page, root: Path, songs: Path) -> Iterator[tuple[str, psutil.Process]]:
    flags = ["--output-root", root, "--allow", songs, "--port", "0", "--no-browser", "--model", MODEL]
    command = [sys.executable, "-m", "woodshed", "studio", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            page.goto(address)
            yield address.partition("/?")[0], psutil.Process(process.pid)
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


def own_seconds(process: psutil.Process) -> float:
    """With its children that have ended, as a scan would be."""
    return sum(process.cpu_times()[:4])


def open_folder(page: Page) -> None:
    page.get_by_text("Use this folder").click()
    page.locator("#songs").wait_for(timeout=0)


def pages(page: Page, scratch: Path) -> None:
    songs = scratch / "songs"
    root = scratch / "runs"
    write_songs(songs)
    write_run(RunFolder(root / "night"), songs)
    with studio(page, root, songs):
        open_folder(page)
    for screen, proof in (("songs", "#songs"), ("run", "#training .curve")):
        with studio(page, root, songs) as (origin, _):
            for visit in ("first", "second"):
                spent = cpu_seconds()
                began = time.monotonic()
                page.goto(f"{origin}/{screen}")
                wait = time.monotonic() - began
                print(f"/{screen}, {visit} visit: {wait:.2f} s, with {cpu_seconds() - spent:.2f} s of CPU")
                page.locator(proof).wait_for(state="attached")


def watch(page: Page, process: psutil.Process, title: str) -> None:
    page.wait_for_timeout(5000)  # for the page's first drawings, which fill caches
    own_before = own_seconds(process)
    all_before = cpu_seconds()
    page.wait_for_timeout(1000 * IDLE_SECONDS)
    own = own_seconds(process) - own_before
    rest = cpu_seconds() - all_before - own
    print(f"{title}: the studio takes {own / IDLE_SECONDS:.1%} of a core, and the rest {rest / IDLE_SECONDS:.1%}")


def idle(page: Page, scratch: Path) -> None:
    """The task waits for a real run, which is paused so that it takes no time itself."""
    songs = scratch / "songs"
    root = scratch / "runs"
    write_songs(songs, 4)
    small = {"data": songs, "model": MODEL, "rank": 2, "preview_steps": 1, "preview_seconds": 1}
    woodshed.train(out=root / "ended-0", steps=2, **small)
    for number in range(1, ENDED_RUNS):
        shutil.copytree(root / "ended-0", root / f"ended-{number}", copy_function=os.link)
    with studio(page, root, songs) as (origin, process):
        page.goto(f"{origin}/runs")
        watch(page, process, "Runs")
        with woodshed.start(out=root / "night", steps=10**6, **small) as job:
            next(event for event in job.events() if event.event == "step")
            job.pause()
            page.goto(f"{origin}/listen?run=ended-0")
            page.get_by_role("button", name="Make the takes").click()
            page.get_by_text("It needs the memory").wait_for()
            watch(page, process, "Listen, with a task that waits")
            job.stop(force=True)


def edits(page: Page, scratch: Path) -> None:
    """Each is counted until the page shows it."""
    for size in FOLDER_SIZES:
        songs = scratch / f"songs-{size}"
        write_songs(songs, size)
        with studio(page, scratch / f"runs-{size}", songs) as (_, process):
            open_folder(page)
            page.get_by_text("Up to date with the folder").wait_for(timeout=0)
            spent = own_seconds(process)
            for number in range(EDITS):
                page.get_by_label(f"Caption of song{number:04}.wav").fill("edited")
                page.keyboard.press("Enter")
                page.locator("#last-change", has_text=f"song{number:04}.wav").wait_for()
            print(f"An edit among {size:,} songs: {1000 * (own_seconds(process) - spent) / EDITS:.0f} ms of CPU")


def main() -> None:
    parts = {part.__name__: part for part in (pages, idle, edits)}
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        for name in sys.argv[1:] or parts:
            with tempfile.TemporaryDirectory() as scratch:
                parts[name](page, Path(scratch))


if __name__ == "__main__":
    main()
