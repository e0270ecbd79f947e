"""A race of recipes on real pretrained weights: how soon each reaches the held-out loss of its heat's first recipe."""

import argparse
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from zlib import crc32

import torch
from night_prices import clip_seconds
from night_runs import Curve, Recipe, Runner, lowest
from night_tracks import Songs, Text

from woodshed_trainer.modeling import rates
from woodshed_trainer.runtime import hardware

PLAIN = Recipe(800, {"targets": ["attention"], "rank": 64, "accumulate": 4, "dropout": 0.1, "lr": 3e-4})
WIDE = PLAIN.having(targets=["attention", "mlp"], rank=32, accumulate=1, dropout=0.0)
CONSTANT = replace(WIDE, clips=400).having(rank=16, alpha=16, betas=[0.9, 0.95], schedule="constant", max_grad_norm=0)
DECAYING = CONSTANT.having(schedule="cosine", max_grad_norm=1)


class Heat(NamedTuple):
    recipes: dict[str, Recipe]  # the others are measured against the first
    is_swept: bool = True  # else each runs at its own `lr`


HEATS = {
    "ACE-Step's": Heat(
        {
            "Attention, rank 64, accumulate 4, dropout 0.1": PLAIN,
            "With the MLP": PLAIN.having(targets=["attention", "mlp"]),
            "Accumulate 1": PLAIN.having(accumulate=1),
            "No dropout": PLAIN.having(dropout=0.0),
            "Stratified timesteps": replace(PLAIN, stratified=True),
            "Muon": PLAIN.having(optimizer="muon", optimizer_args={"adjust_lr_fn": "match_rms_adamw"}),
            "MLP, rank 32, accumulate 1, no dropout": WIDE,
        }
    ),
    "ACE-Step's, at its own rate": Heat(
        {"Attention, rank 64, accumulate 4, dropout 0.1": PLAIN, "The default": WIDE}, is_swept=False
    ),
    "Stable Audio's": Heat(
        {
            "LoRA of rank 16, constant rate": CONSTANT.having(lr=4e-4),
            "DoRA": CONSTANT.having(adapter="dora-rows"),
            "Cosine decay, clipping at 1": DECAYING,
        }
    ),
    "Stable Audio's, at its own rate": Heat(
        {"DoRA, constant rate": CONSTANT.having(adapter="dora-rows", lr=1e-4), "The default": DECAYING.having(lr=2e-4)},
        is_swept=False,
    ),
}


def clips_to_reach(curve: Curve, target: float) -> float | None:
    """Along straight lines between the validations."""
    for (before, higher), (after, lower) in pairwise(curve):
        if lower <= target:
            return before + (after - before) * (higher - target) / (higher - lower)
    return None


def time_share(curve: Curve, first: Curve, price: float) -> str:
    """`price` is a clip's, in clips of the first recipe."""
    needed, usual = (clips_to_reach(each, lowest(first)) for each in (curve, first))
    return f"{price * needed / usual:.0%}" if needed and usual else "never"


def cells(runner: Runner, first: Recipe, recipe: Recipe, price: float) -> str:
    curves = runner.curves(recipe)
    shares = (time_share(*pair, price) for pair in zip(curves, runner.curves(first), strict=True))
    return f"{recipe.values['lr']:.2g} | {fmean(map(lowest, curves)):.4g} | {', '.join(shares)}"


def entries(runner: Runner, heat: Heat, has_timesteps: bool) -> dict[str, Recipe]:
    """The recipes as they race on one model. A sweep starts near the first recipe's best rate."""
    recipes = {name: recipe for name, recipe in heat.recipes.items() if has_timesteps or not recipe.stratified}
    if not heat.is_swept:
        return recipes
    first = next(iter(recipes.values()))
    best = runner.tuned(first, first.values["lr"]).values
    return {
        name: runner.tuned(recipe, best["lr"] * (recipe.values["accumulate"] / best["accumulate"]) ** 0.5)
        for name, recipe in recipes.items()
    }


def print_table(title: str, heat: Heat, runners: dict[str, Runner], seconds: dict[str, float]) -> None:
    raced = {model: entries(runner, heat, model == "songs") for model, runner in runners.items()}
    first = next(iter(heat.recipes))
    print(f"\n| {title} | Price |", *(f"Rate on {model} | Loss | Time |" for model in runners))
    print("|---" * (2 + 3 * len(runners)) + "|")
    for name in heat.recipes:
        price = seconds[name] / seconds[first]
        results = (
            cells(runners[model], own[first], own[name], price) if name in own else "| |"
            for model, own in raced.items()
        )
        print(f"| {name} | {price:.2f} |", " | ".join(results), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("songs", type=Path, help="a folder of about eight songs")
    parser.add_argument("checkpoint", type=Path, help="ACE-Step at true size, as make_checkpoint.py writes it")
    parser.add_argument("--runs", type=Path, required=True, help="a folder that keeps finished runs for the next time")
    options = parser.parse_args()
    hardware.tune_process()
    floats = hardware.Hardware(torch.device("cpu"), rates.speedups().floats)
    options.runs.mkdir(exist_ok=True)
    album = crc32(b"".join(path.read_bytes() for path in sorted(options.songs.iterdir())))
    runners = {
        "text": Runner(lambda: Text(floats), options.runs / "text.json"),
        "songs": Runner(lambda: Songs(floats, options.songs), options.runs / f"songs-{album:08x}.json"),
    }
    every = {(title, name): recipe for title, heat in HEATS.items() for name, recipe in heat.recipes.items()}
    seconds = clip_seconds(every, options.checkpoint, replace(floats, int8=True))
    for title, heat in HEATS.items():
        print_table(title, heat, runners, {name: seconds[title, name] for name in heat.recipes})


if __name__ == "__main__":
    main()
