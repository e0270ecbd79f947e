"""How well and how fast `woodshed label` times lyrics: `python benchmarks/lyric_times.py SONGS TRUTH`.

SONGS holds songs with their lyrics. TRUTH holds song.csv for each, with a `start_time` for every line, as the
JamendoLyrics set has. The command runs as a user would run it, with an empty cache, so download the model first.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import woodshed
from woodshed_schemas.protocol.items import Item

TOLERANCE = 2  # seconds


def label(songs: Path, scratch: Path, speech_model: str) -> tuple[list[Item], dict[str, float]]:
    """The songs as they are read afterwards, and what the command took, with its start and its scan."""
    flags = ["--out", scratch / "labels", "--cache", scratch / "cache", "--speech-model", speech_model]
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "woodshed", "label", songs, *flags], check=True)
    wall = time.perf_counter() - began
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    items = woodshed.inspect(songs, labels=scratch / "labels", cache=scratch / "cache").items
    seconds = sum(item.seconds or 0 for item in items)
    return items, {
        "wall_seconds_per_second": round(wall / seconds, 3),
        "cpu_seconds_per_second": round((used.ru_utime + used.ru_stime) / seconds, 3),
        "peak_gib": round(used.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20), 2),
    }


def errors(item: Item, truth: Path) -> list[float]:
    """Of each line's start, in seconds. A song that was left untimed misses every line."""
    with (truth / item.name).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        starts = [float(row["start_time"]) for row in csv.DictReader(file)]
    if not item.lines:
        return [float("inf")] * len(starts)
    return [abs(line.start - start) for line, start in zip(item.lines, starts, strict=True)]


def summary(misses: list[float]) -> str:
    near = sum(miss <= TOLERANCE for miss in misses)
    median = sorted(misses)[len(misses) // 2]
    return f"{near} of {len(misses)} lines ({near / len(misses):.1%}) within {TOLERANCE} s, median {median:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("songs", type=Path)
    parser.add_argument("truth", type=Path, nargs="?", help="Leave it out for instrumentals, which must get no words.")
    parser.add_argument("--speech-model", default="openai/whisper-small")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        items, costs = label(arguments.songs, Path(scratch), arguments.speech_model)
    if arguments.truth:
        misses = {item.name: errors(item, arguments.truth) for item in items}
        for item in items:
            print(f"{item.name} ({item.language}): {summary(misses[item.name])}")
        print("All:", summary([miss for own in misses.values() for miss in own]))
    else:
        print(f"{sum(bool(item.lyrics) for item in items)} of {len(items)} songs were given words.")
    print(json.dumps(costs))


if __name__ == "__main__":
    main()
