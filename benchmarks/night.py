"""How to spend too little time: the held-out gain of several recipes that each train once on the same tokens.

Equal tokens stand for equal time. That flatters small steps a little, since a pass and an update have fixed costs.
Every recipe is measured on full windows, which is what the user will play.
"""

import argparse
from typing import Any

import torch
from small_lm import HELD_OUT, TRAINED, WINDOW, Learner, clips
from torch import Tensor

from woodshed_trainer.modeling import rates
from woodshed_trainer.runtime import hardware

# The first is the default recipe, with which the others are compared.
RECIPES: dict[str, tuple[int, dict[str, Any]]] = {
    "accumulate 4": (WINDOW, {"accumulate": 4}),
    "accumulate 2": (WINDOW, {"accumulate": 2}),
    "accumulate 1": (WINDOW, {"accumulate": 1}),
    "accumulate 4, half window": (WINDOW // 2, {"accumulate": 4}),
    "accumulate 4, quarter window": (WINDOW // 4, {"accumulate": 4}),
    "accumulate 1, half window": (WINDOW // 2, {"accumulate": 1}),
    "accumulate 1, no warm-up": (WINDOW, {"accumulate": 1, "warmup_steps": 0}),
    "accumulate 1, warm-up of 100": (WINDOW, {"accumulate": 1, "warmup_steps": 100}),
}


def cut(tokens: Tensor, window: int) -> Tensor:
    pieces = tokens.unfold(1, window + 1, window).flatten(0, 1)
    return pieces[torch.randperm(len(pieces), generator=torch.Generator().manual_seed(0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=64, help="the budget, in full windows")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES), metavar="RECIPE")
    options = parser.parse_args()
    hardware.tune_process()
    fastest = hardware.Hardware(torch.device("cpu"), rates.speedups().floats)
    trained = clips(TRAINED, options.clips, options.seed)
    held_out = clips(HELD_OUT, 16)
    base = Learner(fastest).measure(held_out)
    print(f"In {fastest.precision}. The base's held-out loss is {base.mean():.3f}; errors are over held-out clips.\n")
    print("| Recipe | Steps | Held-out gain | Over the first |\n|---|---|---|---|")
    gains = []
    for name in options.only:
        window, changes = RECIPES[name]
        learner = Learner(fastest, seed=options.seed, **changes)
        steps = learner.train(cut(trained, window))
        gains.append(base - learner.measure(held_out))
        more = (gains[-1] - gains[0]) / gains[0].mean()
        error = more.std() / len(more) ** 0.5
        print(f"| {name} | {steps} | {gains[-1].mean():.3f} | {more.mean():+.0%} ± {error:.0%} |", flush=True)


if __name__ == "__main__":
    main()
