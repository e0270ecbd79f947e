"""The parts of benchmarks/speed.py, each of which measures one kind of work."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import speed_planner
import speed_runs as runs
import speed_table as table
from speed_runs import Measured
from speed_table import Results, Work, gib

import woodshed
from woodshed_trainer.families.acestep.miniature import write_miniature

SONG_SECONDS = 60
_NOISE = 1.1  # two like measurements may differ by this much
_ALWAYS_SPINNING = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}  # the libraries' own defaults


@dataclass
class Bench:
    kind: str
    device: str
    layers: int | None
    checkpoints: Path
    scratch: Path
    results: Results

    @property
    def steps(self) -> int:
        return 3 if self.device == "cpu" else 12

    @cached_property
    def common(self) -> dict[str, Any]:
        songs = runs.write_songs(self.scratch / "song", 1, SONG_SECONDS)
        return {"data": songs, "device": self.device, "cache": self.scratch / "cache"}

    def model(self, name: str, maker: str, layers: int | None) -> Path:
        folder = self.checkpoints / (f"{name}-{layers}" if layers else name)
        if not folder.exists():
            unfinished = Path(tempfile.mkdtemp(dir=self.checkpoints)) / name
            runs.script(maker, unfinished, *_depth(layers))
            unfinished.rename(folder)
            unfinished.parent.rmdir()
        return folder

    def ace_of(self, layers: int | None) -> dict[str, Any]:
        return self.common | {"model": self.model("ace", "make_checkpoint.py", layers) / "acestep-v15-base"}

    @cached_property
    def ace(self) -> dict[str, Any]:
        return self.ace_of(self.layers)

    @cached_property
    def ace_prepared(self) -> Measured:
        return runs.prepare(SONG_SECONDS, **self.ace)

    def baseline(self, name: str, *arguments: object) -> Measured:
        return runs.baseline(name, "--device", self.device, "--steps", 1 if self.device == "cpu" else 10, *arguments)

    @cached_property
    def ace_usual(self) -> Measured:
        return self.baseline("acestep", *_depth(self.layers))

    def planned_run(self, name: str, **settings: Any) -> Measured:
        plan = woodshed.plan(**settings)
        run = runs.train(self.scratch / "run", **settings)
        for what, said, was, tolerance, show in (
            ("time", plan.seconds, run.total, 0.25, "{:.0f} s".format),
            ("memory", plan.peak_memory_bytes, run.peak, 0.15, gib),
        ):
            found = f"{show(said)} planned, {show(was)} taken ({said / was - 1:+.0%})"
            title = f"`plan`'s {what}: {name} in {run.precision}, {self.kind}"
            self.results.check(title, found, f"within {tolerance:.0%}", met=abs(said / was - 1) <= tolerance)
        return run

    def ace_run(self, work: Work, name: str, **settings: Any) -> Measured:
        _ = self.ace_prepared  # so that the start is a warm one
        ours = self.planned_run(name, **{"steps": self.steps, **self.ace, **settings})
        self.results.speed(work, self.kind, self.ace_usual, ours)
        return ours

    def clip(self) -> None:
        ours = self.ace_run(table.CLIP, "ACE-Step")
        if self.kind == table.VNNI:
            usual = self.baseline("acestep", "--bf16", *_depth(self.layers))
            self.results.speed(table.CLIP_AGAINST_BF16, self.kind, usual, ours)
        self.results.check(f"A warm start to the first clip, {self.kind}", f"{ours.first_clip:.0f} s", "", met=None)

    def memory(self) -> None:
        self.ace_run(table.CLIP_IN_4_GIB, "ACE-Step within 4 GiB", memory=4)

    def precisions(self) -> None:
        for precision in ("fp32",) if self.kind == table.AVX2 else ("bf16", "fp32"):
            self.ace_run(Work(f"A clip with `--precision {precision}`", {}), "ACE-Step", precision=precision, steps=2)

    def encode(self) -> None:
        usual = self.baseline("vae", self.ace["model"].parent / "vae")
        self.results.speed(table.ENCODING, self.kind, usual, self.ace_prepared)

    def stable(self) -> None:
        settings = self.common | {"model": self.model("stable", "make_stable_audio.py", self.layers)}
        # The same work as the baseline's.
        settings |= {"short_window_prob": 0, "adapt_duration": True, "adapter": "dora-rows"}
        woodshed.prepare(**settings)
        ours = self.planned_run("Stable Audio 3", steps=self.steps + 1, **settings)
        self.results.speed(table.STABLE_AUDIO, self.kind, self.baseline("stable_audio", *_depth(self.layers)), ours)

    def ddpm(self) -> None:
        settings = self.common | {"data": runs.write_pictures(self.scratch / "pictures", 16), "model": "ddpm"}
        woodshed.prepare(**settings)
        # With nothing held out, the 16 pictures are one full batch.
        ours = self.planned_run("DDPM", steps=2 * self.steps, holdout=0, **settings)
        self.results.speed(table.DDPM, self.kind, runs.baseline("ddpm", "--device", self.device, "--steps", 3), ours)

    def planner(self) -> None:
        model = self.model("planner", "make_planner.py", self.layers)
        vocabulary, seconds = speed_planner.read_tokenizer(model)
        self.results.check("Loading the planner's tokenizer", f"{seconds:.2f} s", "under 2 s", met=seconds < 2)
        song = speed_planner.write_song(self.scratch / "long song", vocabulary)
        settings = {"data": song.folder, "model": model, "device": self.device, "cache": self.scratch / "cache"}
        ours = speed_planner.train(self.scratch / "run", self.steps - 1, memory=6, **settings)
        usual = self.baseline("planner", model, "--tokens", speed_planner.TOKENS, "--prompt", song.prompt_tokens)
        self.results.speed(table.PLANNER, self.kind, usual, ours)

    def busy(self) -> None:
        """Another program takes one core for the second half of a run."""
        wide = self.ace_of(2) | {"preview_every": 0}
        miniature = wide | {"model": write_miniature(self.scratch / "miniature")}
        for name, settings, steps in (("the miniature", miniature, 60), ("true width", wide, 10)):
            idle, busy = runs.idle_and_busy(self.scratch / "run", steps, **settings)
            found = f"{busy:.3g} s against {idle:.3g} s ({busy / idle:.2f}×)"
            self.results.check(f"A step beside a busy program: {name}", found, "at most 2.2×", met=busy <= 2.2 * idle)

    def idle(self) -> None:
        """The two sides take turns, since the machine's pace can drift by more than the target."""
        wide = self.ace_of(2) | {"preview_every": 0, "steps": 6}
        sleeping, spinning = [], []
        for _ in range(3):
            sleeping.append(runs.train(self.scratch / "run", **wide).seconds)
            with patch.dict(os.environ, _ALWAYS_SPINNING):
                spinning.append(runs.train(self.scratch / "run", **wide).seconds)
        ours, usual = fmean(sleeping), fmean(spinning)
        found = f"{ours:.3g} s against {usual:.3g} s ({ours / usual - 1:+.0%})"
        self.results.check("Idle, against threads that spin: true width", found, "under 5%", met=ours < 1.05 * usual)

    def songs_tenfold(self) -> None:
        """Short songs, and one clip to a step whatever their number."""
        prepared, trained = [], []
        for count in (1, 10):
            settings = self.ace_of(2) | {"data": runs.write_songs(self.scratch / f"{count} songs", count, 3)}
            prepared.append(runs.prepare(3 * count, **settings))
            trained.append(runs.train(self.scratch / "run", steps=12, accumulate=1, holdout=0, **settings))
        for what, (one, ten), show, limit in (
            ("preparation", [run.total for run in prepared], "{:.1f} s".format, 10),
            ("preparation's peak", [run.peak for run in prepared], gib, _NOISE),
            ("a step", [run.seconds for run in trained], "{:.2f} s".format, _NOISE),
            ("training's peak", [run.peak for run in trained], gib, _NOISE),
        ):
            found = f"{show(ten)} against {show(one)} ({ten / one:.2f}×)"
            self.results.check(f"Ten times the songs: {what}", found, f"at most {limit:g}×", met=ten <= limit * one)


def _depth(layers: int | None) -> list[object]:
    return ["--layers", layers] if layers else []


PARTS: dict[str, Callable[[Bench], None]] = {
    "clip": Bench.clip,
    "memory": Bench.memory,
    "encode": Bench.encode,
    "stable": Bench.stable,
    "ddpm": Bench.ddpm,
    "planner": Bench.planner,
    "precisions": Bench.precisions,
    "busy": Bench.busy,
    "idle": Bench.idle,
    "songs": Bench.songs_tenfold,
}
