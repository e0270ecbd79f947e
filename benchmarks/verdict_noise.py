"""How often the verdict claims a gain where there is none, and how often it finds one that is there.

    python benchmarks/verdict_noise.py [--runs N]

Each simulated run goes through the real `judge`, which picks the best of its validations. Exits with 1 if any kind of
noise is called a gain in over 5% of runs, or if eight or twelve songs find a gain of 3% ± 0.9% in under 80%.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.trainer.report.simulation import NOISES, claimed, held_out_of, rising_gain

ALBUMS = (5, 8, 12, 30, 100)
GAINS = ((0.03, 0.1), (0.03, 0.3), (0.4, 0.3))  # the gain, and how much songs differ in it, as a share of it


def row(title: str, falls: Callable[..., object], held_out: list[int], runs: int) -> dict[int, float]:
    """Albums that hold out as many songs get the same test, so each number is simulated once."""
    rates = {songs: claimed(falls, songs, runs) for songs in set(held_out)}
    print(f"| {title} | " + " | ".join(f"{rates[songs]:.1%}" for songs in held_out) + " |", flush=True)
    return rates


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for each cell")
    runs = parser.parse_args().runs
    held_out = [held_out_of(album) for album in ALBUMS]
    print("| Songs | " + " | ".join(map(str, ALBUMS)) + " |")
    print("|---" * (1 + len(ALBUMS)) + "|")
    print("| Held out by default | " + " | ".join(map(str, held_out)) + " |")
    worst = max(max(row(name, noise, held_out, runs).values()) for name, noise in NOISES.items())
    found = {}
    for gain, spread in GAINS:
        title = f"A real gain of {gain:.0%} ± {gain * spread:.1%}"
        found[gain, spread] = row(title, rising_gain(gain, spread), held_out, runs)
    weakest = min(found[0.03, 0.3][held_out_of(album)] for album in (8, 12))
    return 1 if worst > 0.05 or weakest < 0.8 else 0


if __name__ == "__main__":
    sys.exit(main())
