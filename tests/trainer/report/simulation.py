"""Simulated runs for the verdict. Each draws the fall in loss, as a share of it, for [validations, songs, levels]."""

import numpy as np

from tests.trainer.report.accounts import account, item
from woodshed_trainer.data.order import choose_held_out
from woodshed_trainer.report.verdict import judge
from woodshed_trainer.state.history import LEVELS, Measurement

VALIDATIONS = 20
_RAMP = np.linspace(1 / VALIDATIONS, 1, VALIDATIONS)[:, None, None]

NOISES = {
    "Each probe by itself": lambda random, songs: random.normal(0, 0.01, (VALIDATIONS, songs, len(LEVELS))),
    "Each song, afresh at every validation": lambda random, songs: random.normal(0, 0.01, (VALIDATIONS, songs, 1)),
    "Each song, one way all through the run": lambda random, songs: _RAMP * random.normal(0, 0.01, (songs, 1)),
    "The same, five times as large": lambda random, songs: _RAMP * random.normal(0, 0.05, (songs, 1)),
    "A random walk for each song": lambda random, songs: random.normal(0, 0.003, (VALIDATIONS, songs, 1)).cumsum(0),
    "Heavy tails": lambda random, songs: 0.005 * random.standard_t(3, (VALIDATIONS, songs, 1)),
    "Songs of unequal noise": lambda random, songs: (
        random.normal(0, 0.005, (VALIDATIONS, songs, 1)) * random.lognormal(0, 0.7, (songs, 1))
    ),
}


def rising_gain(gain, spread):
    """Songs differ in their gain by `spread` of it, and wander a little on the way."""

    def draw(random, songs):
        wander = random.normal(0, 0.005 * gain, (VALIDATIONS, songs, 1)).cumsum(0)
        return _RAMP * gain * random.normal(1, spread, (songs, 1)).clip(max=2) + wander

    return draw


def held_out_of(album):
    """How many of so many songs are held out by default."""
    return len(choose_held_out([item(f"{number}.flac") for number in range(album)], None, 42))


def claimed(falls, songs, runs):
    """The share of runs whose gain is called real: those that `learned`, and those that did and then `overfit`."""
    random = np.random.default_rng(songs)
    run = account([0], songs=songs)
    count = 0
    for _ in range(runs):
        base = random.uniform(0.5, 1.5, (songs, 1)) * random.uniform(0.5, 1.5, len(LEVELS))
        jitter = random.normal(0, 0.0005, (VALIDATIONS, songs, len(LEVELS)))
        losses = [base, *(base * (1 - falls(random, songs) - jitter))]
        run.history.measurements = [
            Measurement(step=10 * n, losses=row.ravel().tolist()) for n, row in enumerate(losses)
        ]
        verdict = judge(run)
        count += verdict.verdict == "learned" or verdict.gain.real
    return count / runs
