"""The parts of benchmarks/speed.py, each of which measures one kind of work."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import speed_planner
import speed_runs as runs
import speed_sampling as sampling
import speed_table as table
from speed_runs import Measured
from speed_table import Results, Work, gib

import woodshed
from woodshed_trainer.families.acestep.miniature import write_miniature
from woodshed_trainer.families.acestep.playback import TURBO

SONG_SECONDS = 60
_ENCODED_SECONDS = 30
_NOISE = 1.1  # two like measurements may differ by this much
_ALWAYS_SPINNING = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}  # the libraries' own defaults
# What the baselines train, whatever Woodshed's defaults are.
_ACE_ADAPTER = {"adapter": "lora", "rank": 64, "dropout": 0.1, "targets": "attention"}
_STABLE_ADAPTER = {"adapter": "dora-rows", "rank": 16, "dropout": 0, "adapt_duration": True}
_PLANNER_ADAPTER = {"rank": 16, "dropout": 0}


@dataclass
class Bench:
    kind: str
    device: str
    layers: int | None
    checkpoints: Path
    scratch: Path
    results: Results
    brief: bool

    @property
    def steps(self) -> int:
        return 3 if self.device == "cpu" else 12

    @cached_property
    def common(self) -> dict[str, Any]:
        songs = runs.write_songs(self.scratch / "song", 1, SONG_SECONDS)
        return {"data": songs, "device": self.device}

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

    def baseline(self, name: str, *arguments: object) -> Measured:
        return runs.baseline(name, "--device", self.device, "--steps", 1 if self.device == "cpu" else 10, *arguments)

    @cached_property
    def ace_usual(self) -> Measured:
        return self.baseline("acestep", *_depth(self.layers))

    def planned_run(self, name: str, **settings: Any) -> Measured:
        if self.brief:
            return runs.train_briefly(self.scratch / "run", **settings)
        woodshed.prepare(**settings)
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
        ours = self.planned_run(name, **{"steps": self.steps, **self.ace, **_ACE_ADAPTER, **settings})
        self.results.speed(work, self.kind, self.ace_usual, ours)
        return ours

    def clip(self) -> None:
        ours = self.ace_run(table.CLIP, "ACE-Step")
        if self.kind == table.VNNI:
            usual = self.baseline("acestep", "--bf16", *_depth(self.layers))
            self.results.speed(table.CLIP_AGAINST_BF16, self.kind, usual, ours)

    def start(self) -> None:
        """The first of two starts fills the cache."""
        runs.seconds_to_first_clip(self.scratch / "run", **self.ace)
        seconds = runs.seconds_to_first_clip(self.scratch / "run", **self.ace)
        title = f"From a warm start to the first clip, {self.kind}"
        target = table.WARM_START_SECONDS
        self.results.check(title, f"{seconds:.1f} s", f"at most {target:.1f} s", met=seconds <= target)

    def memory(self) -> None:
        self.ace_run(table.CLIP_IN_4_GIB, "ACE-Step within 4 GiB", memory=4)

    def precisions(self) -> None:
        for precision in ("fp32",) if self.kind == table.AVX2 else ("bf16", "fp32"):
            self.ace_run(Work(f"A clip with `--precision {precision}`", {}), "ACE-Step", precision=precision, steps=2)

    def vae_baseline(self, *arguments: object) -> Measured:
        tile = ["--seconds", 2] if self.layers else []  # the VAE has no depth that a trial could cut
        return self.baseline("vae", self.ace["model"].parent / "vae", *tile, *arguments)

    def encode(self) -> None:
        """Of songs that no cache holds. The first is there to compile the kernels and to encode the labels."""
        for seconds in (1, 4 if self.layers else _ENCODED_SECONDS):
            song = runs.write_songs(self.scratch / f"new song of {seconds} s", 1, seconds, seed=time.time_ns())
            ours = runs.prepare(seconds, **self.ace | {"data": song})
        self.results.speed(table.ENCODING, self.kind, self.vae_baseline(), ours)

    def sample(self) -> None:
        model = self.ace["model"]
        seconds = 6 if self.layers else sampling.SECONDS
        ours = sampling.turbo_take(self.scratch, model, self.device, seconds)
        sizes = "--seconds", seconds, "--rows", sampling.condition_rows(model)
        one_pass = self.baseline("sampling", *sizes, *_depth(self.layers))
        decoding = self.vae_baseline("--decode")
        turbo = Measured(TURBO.steps * one_pass.seconds + seconds * decoding.seconds)
        self.results.speed(table.DECODING, self.kind, decoding, Measured(ours.decoding / seconds))
        self.results.speed(table.SAMPLING_PASS, self.kind, one_pass, Measured(ours.one_pass))
        self.results.speed(table.TURBO, self.kind, turbo, Measured(ours.steps + ours.decoding))

    def codes(self) -> None:
        model = self.model("planner", "make_planner.py", self.layers)
        # Beside the miniature that renders the plan, `auto` would take the planner for a narrow model too.
        precision = "int8" if self.device == "cpu" else "auto"
        ours = sampling.seconds_per_code(self.scratch, model, self.device, precision)
        vocabulary, _ = speed_planner.read_tokenizer(model)
        usual = runs.baseline(
            "codes", model, "--device", self.device, "--prompt", sampling.planner_prompt_tokens(vocabulary)
        )
        self.results.speed(table.CODES, self.kind, usual, Measured(ours, precision=precision))

    def stable(self) -> None:
        settings = self.common | {"model": self.model("stable", "make_stable_audio.py", self.layers)}
        settings |= {"short_window_prob": 0, **_STABLE_ADAPTER}  # every clip is as long as the baseline's
        ours = self.planned_run("Stable Audio 3", steps=self.steps, **settings)
        self.results.speed(table.STABLE_AUDIO, self.kind, self.baseline("stable_audio", *_depth(self.layers)), ours)

    def ddpm(self) -> None:
        settings = self.common | {"data": runs.write_pictures(self.scratch / "pictures", 16), "model": "ddpm"}
        # With nothing held out, the 16 pictures are one full batch.
        ours = self.planned_run("DDPM", steps=2 * self.steps, holdout=0, **settings)
        self.results.speed(table.DDPM, self.kind, runs.baseline("ddpm", "--device", self.device, "--steps", 3), ours)

    def planner(self) -> None:
        model = self.model("planner", "make_planner.py", self.layers)
        vocabulary, seconds = speed_planner.read_tokenizer(model)
        self.results.check("Loading the planner's tokenizer", f"{seconds:.2f} s", "under 2 s", met=seconds < 2)
        song = speed_planner.write_song(self.scratch / "long song", vocabulary)
        settings = {"data": song.folder, "model": model, "device": self.device}
        ours = speed_planner.train(self.scratch / "run", self.steps - 1, memory=6, **_PLANNER_ADAPTER, **settings)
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
            settings["cache"] = self.scratch / "empty cache"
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
    "start": Bench.start,
    "stable": Bench.stable,
    "planner": Bench.planner,
    "encode": Bench.encode,
    "sample": Bench.sample,
    "codes": Bench.codes,
    "ddpm": Bench.ddpm,
    "precisions": Bench.precisions,
    "busy": Bench.busy,
    "idle": Bench.idle,
    "songs": Bench.songs_tenfold,
}
