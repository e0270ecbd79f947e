"""What a warm player adds to its passes and its decoding.

    python benchmarks/make_checkpoint.py /tmp/true-size
    python benchmarks/player.py /tmp/true-size/acestep-v15-base

It trains six short steps on made-up tunes for their adapters, and plays at turbo's eight passes. The passes and the
decoding are timed within the very take that they are compared with, from its events, so a busy machine sways both.
At true size, every ratio but the first should be 1.1 at most.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import woodshed
from tests.stored.make import write_data

STEPS = 6


def row(title: str, work: Callable[[Callable[[woodshed.Event], None]], object]) -> None:
    """The seconds of the whole call, and those from each take's first pass to its last block of sound."""
    events: list[woodshed.Event] = []
    began = time.time()
    work(events.append)
    whole = time.time() - began
    takes: list[list[float]] = []
    for event in events:
        if event.event == "phase" and " pass 1 of " in event.detail:
            takes.append([event.time, event.time])
        elif event.event == "phase" and "into sound" in event.detail:
            takes[-1][1] = event.time
    bare = sum(end - start for start, end in takes)
    print(f"| {title} | {whole:.1f} s | {bare:.1f} s | {whole / bare:.2f} |", flush=True)


def train(model: Path, folder: Path) -> Path:
    """Each step is kept, since each has a preview."""
    short = {"clip_seconds": 0.5, "accumulate": 1, "holdout": 0, "estimate": False, "precision": "fp32"}
    previews = {"preview_every": 1, "preview_steps": 1, "preview_seconds": 1}
    data = write_data(folder / "tunes", "acestep")
    woodshed.train(data=data, out=folder / "run", model=model, steps=STEPS, **short, **previews)
    return folder / "run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="an ACE-Step variant's folder")
    parser.add_argument("--run", type=Path, help="a run on that model with six kept steps, to spare the training")
    parser.add_argument("--seconds", type=float, default=30, help="of each take (default: 30)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, woodshed.Player() as player:
        folder = Path(scratch)
        run = options.run or train(options.model, folder)
        steps = [kept.step for kept in woodshed.kept_steps(run)][-STEPS:]
        shared = {"seconds": options.seconds, "steps": 8, "guidance": 1}

        def take(title: str, prompt: str, step: int) -> None:
            asked = {"adapter": run, "step": step, "prompt": prompt, "out": folder / f"{step}.wav", **shared}
            row(title, lambda say: player.sample(**asked, on_event=say))

        print("| Work | Whole | Passes and decoding | Ratio |\n|---|---|---|---|")
        take("The first take", "slow piano ballad", steps[0])
        take("A second, of another prompt and step", "fast punk with shouted vocals", steps[1])
        compared = {"prompt": "organ", "steps_kept": steps, **shared}
        title = f"{len(steps)} steps and the base compared"
        values = {"run": run, "out": folder / "warm", **compared}
        row(f"{title}, as in the studio", lambda say: player.ask("compare", values, woodshed.Comparison, on_event=say))
        player.close()
        row(
            f"{title}, from a cold start",
            lambda say: woodshed.compare(run, out=folder / "cold", **compared, on_event=say),
        )


if __name__ == "__main__":
    main()
