"""How often the verdict claims a gain where there is none, and how often it finds one that is there.

    python benchmarks/verdict_noise.py [--runs N]

Each simulated run goes through the real `judge`, which picks the best of its validations. Exits with 1 if any kind of
noise is called a gain in over 5% of runs.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.trainer.report.simulation import NOISES, claimed, rising_gain

SONGS = (2, 3, 5, 10)
GAINS = ((0.03, 0.1), (0.03, 0.3), (0.4, 0.3))  # the gain, and how much songs differ in it, as a share of it


def row(title: str, rates: list[float]) -> None:
    print(f"| {title} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for each cell")
    runs = parser.parse_args().runs
    print("| Held-out songs | " + " | ".join(map(str, SONGS)) + " |")
    print("|---" * (1 + len(SONGS)) + "|")
    worst = 0.0
    for name, noise in NOISES.items():
        row(name, rates := [claimed(noise, songs, runs) for songs in SONGS])
        worst = max(worst, *rates)
    for gain, spread in GAINS:
        rates = [claimed(rising_gain(gain, spread), songs, runs // 4) for songs in SONGS]
        row(f"A real gain of {gain:.0%} ± {gain * spread:.1%}", rates)
    return int(worst > 0.05)


if __name__ == "__main__":
    sys.exit(main())
