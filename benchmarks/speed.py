"""Woodshed beside the usual recipes, on random weights at true size. Run it on an otherwise idle machine.

Woodshed's side is whole runs of the real trainer with default settings, timed from their events. The data is one
60 s song, or one batch of pictures, so a step is one pass and one update. Exits with 1 if a target is missed.

A share of the matrix rate is the work's own arithmetic (nothing recomputed, no padding, convolutions counted as direct
ones) over the time taken, against one large product on this machine: the baseline's first, then Woodshed's.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import speed_runs as runs
from speed_runs import Measured

import woodshed

GIB = 2**30
SONG_SECONDS = 60
_NOISE = 1.1  # two like measurements may differ by this much


def gib(count: float) -> str:
    return f"{count / GIB:.2f} GiB"


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.device, self.layers, self.scratch = options.device, options.layers, scratch
        self.checkpoints = options.checkpoints or scratch
        self.common = {"device": self.device, "cache": scratch / "cache"}
        self.on_gpu = self.device != "cpu"
        self.steps = 12 if self.on_gpu else 3
        self.songs = runs.write_songs(scratch / "song", 1, SONG_SECONDS)
        self.rate = runs.matrix_rate(self.device)
        self.rows: list[list[str]] = []
        self.checks: list[list[str]] = []

    def row(self, work: str, usual: Measured, ours: Measured, flops: float, times: float, within: float = 0) -> None:
        ratio = usual.seconds / ours.seconds
        met = ratio >= times and (not within or ours.peak <= within * GIB)
        self.rows.append(
            [
                work,
                *(f"{side.seconds:.3g} s, {gib(side.peak)}" for side in (usual, ours)),
                f"{ratio:.2f}×",
                ", ".join(f"{flops / side.seconds / self.rate:.0%}" for side in (usual, ours)),
                f"{times:g}×" + (f" within {within:g} GiB" if within else ""),
                "yes" if met else "no",
            ]
        )

    def check(self, what: str, found: str, target: str, met: bool) -> None:
        self.checks.append([what, found, target, "yes" if met else "no"])

    def planned_run(self, name: str, **settings: Any) -> Measured:
        plan = woodshed.plan(**settings)
        run = runs.train(self.scratch / "run", **settings)
        for what, said, was, tolerance, show in (
            ("time", plan.seconds, run.total, 0.25, "{:.0f} s".format),
            ("memory", plan.peak_memory_bytes, run.peak, 0.15, gib),
        ):
            found = f"{show(said)} planned, {show(was)} taken ({said / was - 1:+.0%})"
            self.check(f"`plan`'s {what}: {name}", found, f"within {tolerance:.0%}", abs(said / was - 1) <= tolerance)
        return run

    @property
    def depth(self) -> list[object]:
        return ["--layers", self.layers] if self.layers else []

    def model(self, name: str, maker: str) -> Path:
        folder = self.checkpoints / (f"{name}-{self.layers}" if self.layers else name)
        if not folder.exists():
            unfinished = Path(tempfile.mkdtemp(dir=self.checkpoints)) / name
            runs.script(maker, unfinished, *self.depth)
            unfinished.rename(folder)
            unfinished.parent.rmdir()
        return folder

    @cached_property
    def ace(self) -> dict[str, Any]:
        return {
            "data": self.songs,
            "model": self.model("ace", "make_checkpoint.py") / "acestep-v15-base",
            **self.common,
        }

    @cached_property
    def ace_prepared(self) -> Measured:
        return runs.prepare(SONG_SECONDS, **self.ace)

    @cached_property
    def ace_usual(self) -> Measured:
        return runs.baseline("acestep", "--device", self.device, "--steps", 10 if self.on_gpu else 1, *self.depth)

    def ace_run(self, name: str, **settings: Any) -> Measured:
        _ = self.ace_prepared  # so that the start is a warm one
        return self.planned_run(name, steps=self.steps, **self.ace, **settings)

    def clip(self) -> None:
        ours = self.ace_run("ACE-Step")
        self.row("One 60 s clip, forward and backward", self.ace_usual, ours, runs.step_flops(**self.ace), 2.5)
        self.check("A warm start to the first clip", f"{ours.first_clip:.1f} s", "15 s", ours.first_clip <= 15)

    def memory(self) -> None:
        ours = self.ace_run("ACE-Step in 6 GiB", memory=6)
        self.row("The same with `--memory 6`", self.ace_usual, ours, runs.step_flops(**self.ace), 1.5, within=6)

    def encode(self) -> None:
        vae = self.ace["model"].parent / "vae"
        usual = runs.baseline("vae", vae, "--device", self.device, "--steps", 10 if self.on_gpu else 1)
        self.row("Encoding a second of audio", usual, self.ace_prepared, runs.encoding_flops(vae), 3, within=2)

    def ddpm(self) -> None:
        settings = {"data": runs.write_pictures(self.scratch / "pictures", 16), "model": "ddpm", **self.common}
        woodshed.prepare(**settings)
        # With nothing held out, the 16 pictures are one full batch.
        ours = self.planned_run("DDPM", steps=2 * self.steps, holdout=0, **settings)
        usual = runs.baseline("ddpm", "--device", self.device)
        self.row("A DDPM step, 64 px, batch 16", usual, ours, runs.step_flops(**settings), 1.3)

    def stable(self) -> None:
        settings = {"data": self.songs, "model": self.model("stable", "make_stable_audio.py"), **self.common}
        settings |= {"short_window_prob": 0, "adapt_duration": True}  # the same work as the baseline's
        woodshed.prepare(**settings)
        ours = self.planned_run("Stable Audio 3", steps=2 * self.steps, **settings)
        usual = runs.baseline("stable_audio", "--device", self.device, *self.depth)
        self.row("A Stable Audio 3 small step", usual, ours, runs.step_flops(**settings), 1.5)

    def songs_tenfold(self) -> None:
        """Short songs, and one clip to a step whatever their number."""
        prepared, trained = [], []
        for count in (1, 10):
            settings = self.ace | {"data": runs.write_songs(self.scratch / f"{count} songs", count, 3)}
            prepared.append(runs.prepare(3 * count, **settings))
            trained.append(runs.train(self.scratch / "run", steps=6, accumulate=1, holdout=0, **settings))
        for what, (one, ten), show, limit in (
            ("preparation", [run.total for run in prepared], "{:.1f} s".format, 10),
            ("preparation's peak", [run.peak for run in prepared], gib, _NOISE),
            ("a step", [run.seconds for run in trained], "{:.2f} s".format, _NOISE),
            ("training's peak", [run.peak for run in trained], gib, _NOISE),
        ):
            found = f"{show(ten)} against {show(one)} ({ten / one:.2f}×)"
            self.check(f"Ten times the songs: {what}", found, f"at most {limit:g}×", ten <= limit * one)


PARTS: dict[str, Callable[[Bench], None]] = {
    "clip": Bench.clip,
    "memory": Bench.memory,
    "encode": Bench.encode,
    "ddpm": Bench.ddpm,
    "stable": Bench.stable,
    "songs": Bench.songs_tenfold,
}


def table(heads: list[str], rows: list[list[str]]) -> None:
    if rows:
        print("\n" + "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or mps")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--layers", type=int, choices=range(1, 21), metavar="N", help="shallow models, for a trial")
    parser.add_argument("--checkpoints", type=Path, help="a folder that keeps the random models between runs (7 GB)")
    options, began, failed = parser.parse_args(), time.time(), []
    if options.checkpoints:
        options.checkpoints = options.checkpoints.absolute()
        options.checkpoints.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            bench = Bench(options, Path(scratch))
        except woodshed.SettingsError as refusal:
            parser.error(str(refusal))
        for name in (name for name in PARTS if name in options.only):
            print(f"{time.time() - began:5.0f} s  {name}", file=sys.stderr, flush=True)
            try:
                PARTS[name](bench)
            except woodshed.WoodshedError as error:  # the other parts' minutes should not be lost to it
                failed.append(f"{name} failed: {error}")
    size = f"{options.layers} layers, for which the targets are not meant" if options.layers else "true size"
    print(f"{options.device}, {size}; matrix rate {bench.rate / 1e9:.0f} GFLOP/s; took {time.time() - began:.0f} s")
    table(["Work", "Baseline", "Woodshed", "Speed", "Share of the matrix rate", "Target", "Met"], bench.rows)
    table(["Check", "Found", "Target", "Met"], bench.checks)
    print(*failed, sep="\n")
    return int(bool(failed) or any(row[-1] == "no" for row in bench.rows + bench.checks))


if __name__ == "__main__":
    sys.exit(main())
