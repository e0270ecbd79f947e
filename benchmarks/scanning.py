"""What scanning a folder of songs costs, and how good its estimates are: `python benchmarks/scanning.py`."""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.trainer.data.folders import scan
from tests.trainer.data.tunes import NOTES, tune
from woodshed_schemas.userfiles.labels.keys import usual_spelling


def cost(folder: Path) -> tuple[float, float, float]:
    """CPU seconds of a first and a second scan, and this process's peak in MiB."""
    seconds = []
    for _ in range(2):
        began = time.process_time()
        scan(folder, cache=folder.with_name(f"{folder.name} cache"))
        seconds.append(time.process_time() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return seconds[0], seconds[1], peak


def write_songs(folder: Path, count: int, seconds: int) -> Path:
    folder.mkdir()
    for number in range(count):
        part = tune(min(seconds, 10), 80 + number % 70, f"{NOTES[number % 12]} major", number, 44_100).T
        with soundfile.SoundFile(folder / f"{number}.wav", "w", 44_100, 2) as file:
            for _ in range(max(1, seconds // 10)):
                file.write(part)
    return folder


def accuracy(folder: Path) -> str:
    """One 20 s tune in each key, from 66 to 181 BPM, a third of them without drums."""
    folder.mkdir()
    truths = [(66 + 5 * n, f"{NOTES[7 * n % 12]} {'major' if n < 12 else 'minor'}") for n in range(24)]
    for number, (bpm, key) in enumerate(truths):
        soundfile.write(folder / f"{number:02}.wav", tune(20, bpm, key, number, drums=number % 3 > 0).T, 22_050)
    pairs = list(zip(scan(folder, cache=folder / "cache").items, truths, strict=True))
    ratios = np.array([(item.bpm or 0) / bpm for item, (bpm, _) in pairs])
    right, half, double = (np.isclose(ratios, ratio, rtol=0.02).sum() for ratio in (1, 0.5, 2))
    keys = sum(item.keyscale == usual_spelling(key) for item, (_, key) in pairs)
    no_key = sum(item.keyscale is None for item, _ in pairs)
    tempos = f"tempo within 2% for {right}, half or double for {half + double}"
    return f"Of 24 tunes: {tempos}; key right for {keys}, left out for {no_key}."


def main() -> None:
    print("| Songs | First scan | Next scan | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for count, seconds in ((1, 30), (1, 1200), (20, 6), (200, 6)):
            # A process for each, since a child's peak starts from its parent's.
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
                folder = fresh.apply(write_songs, [Path(scratch, f"{count} of {seconds}"), count, seconds])
                cold, warm, peak = fresh.apply(cost, [folder])
            print(f"| {count} of {seconds} s | {cold:.2f} s | {warm * 1000:.0f} ms | {peak:.0f} MiB |", flush=True)
        print(accuracy(Path(scratch, "known")))


if __name__ == "__main__":
    main()
