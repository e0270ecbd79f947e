"""Torments the real trainer, and checks that no work is lost, no process is left and no state is false.

A round is one fault, aimed at one phase. Rounds are dealt from a shuffled deck of every such pair, ten
to a run, and the runs take the families in turn. Each run is then finished, and its weights must equal
those of a run that nothing disturbed. The seed fixes the faults, their aim and their delays; where
exactly each lands is up to the scheduler, and is what the table counts. Needs Linux, for `prlimit`.
"""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from chaos_faults import PROCESS_FAULTS, Fault
from chaos_file_faults import FILE_FAULTS
from chaos_jobs import JOBS
from chaos_runs import Broken, Run, kill, phase_after, require, require_own_paths
from loopback_hub import Hub

FAULTS = {fault.__name__: fault for fault in (*PROCESS_FAULTS, *FILE_FAULTS)}
OPENING = ("start", "scan", "load", "download", "encode")  # the phases before a start's first step
PHASES = (*OPENING, "validate", "train", "save", "preview", "check")
ROUNDS_PER_RUN = 10


class Round(NamedTuple):
    fault: Fault
    aim: str
    seed: float  # its own, so that one round's luck can't change the next one's plan


@dataclass
class Unbroken:
    settings: dict[str, Any]
    weights: dict[str, bytes]
    verdict: str | None
    spans: dict[str, list[float]]  # the seconds that each stretch of each phase took


def deal(rounds: int, faults: list[Fault], dice: random.Random) -> list[list[Round]]:
    pairs = list(itertools.product(faults, PHASES))
    deck = []
    while len(deck) < rounds:
        deck += [Round(*pair, dice.random()) for pair in dice.sample(pairs, len(pairs))]
    hands = [deck[at : min(at + ROUNDS_PER_RUN, rounds)] for at in range(0, rounds, ROUNDS_PER_RUN)]
    return [sorted(hand, key=lambda round_: round_.aim == "check") for hand in hands]  # which comes at a run's end


def measure_unbroken(settings: dict[str, Any], hub: Hub, folder: Path) -> Unbroken:
    run = Run(settings, hub, folder)
    spans = defaultdict(list)
    weights = run.finish()
    phase = "start"
    since = run.launched
    for event in run.job.events():
        if (after := phase_after(event, phase)) != phase or event.event == "step":
            spans[phase].append(event.time - since)
            phase = after
            since = event.time
    require(spans.keys() == set(PHASES), f"the unbroken run had other phases: {sorted(spans)}")
    return Unbroken(settings, weights, run.verdict(), spans)


def reach(run: Run, aim: str, to_pass: int) -> bool:
    """Follow the run into the phase, letting `to_pass` of its stretches go by. False if this start ends first."""
    before = "start" if aim == "scan" else run.phase_now()
    for event in run.follow():
        to_pass -= run.phase == aim and (before != aim or event.event == "step")
        before = run.phase
        if to_pass < 0 or (aim in OPENING and run.phase == "train"):
            return True
    return False


def take_aim(run: Run, aim: str, spans: list[float], dice: random.Random) -> bool:
    """Wait for a random moment of the phase. False if the run is finished before it comes."""
    if aim in OPENING and run.host:
        run.job.stop()
        run.settle("stopped", time.time())
    if run.finished():
        return False
    if run.host is None:
        run.bring_back(aim)
        run.launch()
    # Loading and downloading come in several stretches. Each is as likely as another, however short.
    stretch = dice.randrange(len(spans))
    if aim != "start" and not reach(run, aim, stretch if aim in OPENING else 0):
        return False
    time.sleep(dice.uniform(0, 0.7 * spans[stretch]))  # and the fault takes a moment to arrive
    return True


def check_finished(run: Run, unbroken: Unbroken) -> None:
    weights = run.finish()
    require_own_paths(shutil.copytree(run.folder.path, run.folder.path.with_name("copy")))
    expected = unbroken.weights
    if run.best_lost_at is not None:  # the best step may be gone for good, but the last is the same
        warnings = run.warnings_since(run.best_lost_at)
        require(any("best" in warning for warning in warnings), f"no warning says that best/ was lost: {warnings}")
        expected = {name: tensor for name, tensor in expected.items() if not name.startswith("best")}
        expected |= {name: tensor for name, tensor in weights.items() if name.startswith("best")}
    require(weights == expected, "the weights differ from an unbroken run's")
    if weights == unbroken.weights:
        require(run.verdict() == unbroken.verdict, f"the verdict is {run.verdict()}, not {unbroken.verdict}")
    elif unbroken.verdict == "learned":
        require(run.verdict() != "overfit", "a run that learned is said to have overfit")


def play(hand: list[Round], unbroken: Unbroken, hub: Hub, folder: Path) -> tuple[Counter[tuple[Fault, str]], int]:
    """Play the rounds, on a further run whenever one ends too soon. Returns where they landed, and the runs."""
    landed: Counter[tuple[Fault, str]] = Counter()
    for runs in itertools.count(1):
        run = Run(unbroken.settings, hub, folder / str(runs))
        name = f"{folder.name}.{runs}"
        try:
            while hand and take_aim(run, hand[0].aim, unbroken.spans[hand[0].aim], dice := random.Random(hand[0].seed)):
                if (phase := run.phase_now()) == "over":
                    break
                fault = hand.pop(0).fault
                struck = time.time()
                landed[fault, phase] += 1
                print(f"{name}: {fault.__name__} in {phase}", flush=True)
                if expected := fault(run, dice):
                    run.settle(expected, struck)
            check_finished(run, unbroken)
        except Broken as broken:
            raise Broken(f"{broken}. The run is kept in {run.folder.path}.") from None
        finally:
            kill(*(process.pid for process in run.processes()))
        print(f"{name}: the weights equal an unbroken run's", flush=True)
        if not hand:
            break
        require(runs < 2 * ROUNDS_PER_RUN, f"{hand[0].aim} is never reached")
    return landed, runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--families", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="FAULT")
    parser.add_argument("--jobs", type=int, default=1, help="Runs to torment at once, each on one core.")
    options = parser.parse_args()
    faults = [FAULTS[name] for name in options.faults]
    folder = Path(tempfile.mkdtemp(prefix="woodshed-chaos-"))
    hands = deal(options.rounds, faults, random.Random(options.seed))
    families = options.families[: len(hands)]
    settings = {}
    repos = {}
    for family in families:
        (folder / family).mkdir()
        settings[family], repos[repo := f"chaos/{family}"] = JOBS[family](folder / family)
        settings[family]["model"] = repo

    def measure(family: str) -> Unbroken:
        return measure_unbroken(settings[family], hub, folder / family / "unbroken")

    def torment(number: int) -> tuple[Counter[tuple[Fault, str]], int]:
        family = families[number % len(families)]
        return play(hands[number], unbroken[family], hub, folder / f"{family}-{number + 1}")

    with Hub(repos) as hub, ThreadPoolExecutor(options.jobs) as pool:
        hub.midway = lambda path: time.sleep(0.05)  # so that faults find files half written
        try:
            unbroken = dict(zip(families, pool.map(measure, families), strict=True))
            played = list(pool.map(torment, range(len(hands))))
        except Broken as broken:
            sys.exit(f"BROKEN: {broken}")
    shutil.rmtree(folder)
    landed = sum((counts for counts, _ in played), Counter())
    runs = sum(runs for _, runs in played)
    print(f"\n{'':18}" + "".join(f"{phase:>9}" for phase in PHASES))
    for fault in faults:
        print(f"{fault.__name__:18}" + "".join(f"{landed[fault, phase]:9}" for phase in PHASES))
    print(f"\n{landed.total()} rounds in {runs} runs: no stray process, false state, unreadable run or changed weight.")


if __name__ == "__main__":
    main()
