"""The speed targets, and the tables that hold the measurements against them."""

import sys
from typing import NamedTuple

from speed_runs import Measured

AVX2 = "AVX2"
AVX512 = "AVX-512"
VNNI = "AVX512-BF16 and VNNI"
GIB = 2**30


class Work(NamedTuple):
    name: str
    times: dict[str, float]  # as fast as the baseline, by kind of CPU
    within_gib: float | None = None


CLIP = Work("ACE-Step 2B, a 60 s clip", {AVX2: 4.5, VNNI: 8}, within_gib=6)
CLIP_AGAINST_BF16 = Work("The same, against the baseline in bf16", {VNNI: 4})
CLIP_IN_4_GIB = Work("The same with `--memory 4`", {AVX2: 3.3, VNNI: 2}, within_gib=4)
STABLE_AUDIO = Work("A Stable Audio 3 small step", {AVX2: 3.5, VNNI: 5})
PLANNER = Work("The 1.7B planner, a 2,000-token song, `--memory 6`", {AVX2: 3.3, AVX512: 1.5, VNNI: 1.5}, within_gib=6)
ENCODING = Work("Encoding a second of audio", {AVX2: 4, VNNI: 6}, within_gib=2)
DECODING = Work("Decoding a second of audio", {AVX2: 4})
SAMPLING_PASS = Work("A sampling pass of 30 s", {AVX2: 2.5})
TURBO = Work("Turbo's steps and decoding for 30 s", {AVX2: 3})
CODES = Work("A guided code from the 1.7B planner", {AVX2: 5})
DDPM = Work("A DDPM step, 64 px, batch 16", {AVX2: 1.3, AVX512: 1.3, VNNI: 1.3})
WARM_START_SECONDS = 37 / 3  # there is no stock start to set it against


def gib(count: float) -> str:
    return f"{count / GIB:.2f} GiB"


def _table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)) if rows else ""


class Results:
    """Each row also goes to stderr as it is measured, so that an interrupted run loses nothing."""

    def __init__(self) -> None:
        self.missed = False
        self._speeds: list[list[str]] = []
        self._checks: list[list[str]] = []

    def speed(self, work: Work, kind: str, usual: Measured, ours: Measured) -> None:
        ratio = usual.seconds / ours.seconds
        sides = [f"{side.seconds:.3g} s" + (f", {gib(side.peak)}" if side.peak else "") for side in (usual, ours)]
        target, met = "", None
        if kind in work.times:
            target = f"{work.times[kind]:g}×" + (f" within {work.within_gib:g} GiB" if work.within_gib else "")
            met = ratio >= work.times[kind] and not (work.within_gib and ours.peak > work.within_gib * GIB)
        self._add(self._speeds, [work.name, kind, *sides, ours.precision, f"{ratio:.2f}×", target], met)

    def check(self, what: str, found: str, target: str, *, met: bool | None) -> None:
        self._add(self._checks, [what, found, target], met)

    def _add(self, rows: list[list[str]], cells: list[str], met: bool | None) -> None:
        self.missed |= met is False
        rows.append([*cells, {True: "yes", False: "no", None: ""}[met]])
        print("        ", " | ".join(rows[-1]), file=sys.stderr, flush=True)

    def __str__(self) -> str:
        speeds = _table(["Work", "Device", "Baseline", "Woodshed", "In", "Speed", "Target", "Met"], self._speeds)
        return f"{speeds}\n\n{_table(['Check', 'Found', 'Target', 'Met'], self._checks)}".strip()
