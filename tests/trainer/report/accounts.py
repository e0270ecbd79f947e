"""Histories built to order."""

import numpy as np

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.report import Summary
from woodshed_trainer.state.history import LEVELS, Account, History, Measurement, Probe


def item(name, **labels):
    return Item(**{"path": f"/music/{name}", "name": name, "digest": name, "group": name, "seconds": 95} | labels)


def account(gains, *, songs=2, windows=1, noise=0.001, song_noise=0.0, seed=0, **changes):
    """Held-out losses that are `gains[i]` below the base's at step 10 * (i + 1), give or take the noise."""
    random = np.random.default_rng(seed)
    held_out = [item(f"held {number}.flac") for number in range(songs)]
    probes = [
        Probe(item=i.name, window=w, timestep=timestep) for i in held_out for w in range(windows) for timestep in LEVELS
    ]
    base = random.uniform(0.5, 1.5, len(probes))
    measurements = [Measurement(step=0, losses=base)] if probes else []
    for index, gain in enumerate(gains if probes else ()):
        by_song = np.repeat(gain + random.normal(0, song_noise, songs), windows * len(LEVELS))
        losses = base * (1 - by_song + random.normal(0, noise, len(probes)))
        measurements.append(Measurement(step=10 * (index + 1), losses=losses))
    steps = 10 * len(gains)
    curve = [(step, 1 - 0.3 * step / steps + random.normal(0, 0.03)) for step in range(1, steps + 1)]
    trained = [item(f"song {number}.flac") for number in range(5)]
    values = {
        "state": "done",
        "model": "acestep",
        "family": "acestep",
        "medium": "songs",
        "device": "cpu",
        "precision": "fp32",
        "step": steps,
        "total_steps": steps,
        "seconds_left": None,
        "summary": Summary(
            trainable_parameters=44_040_192, seconds=7500, clips_per_second=0.03, peak_memory_bytes=6 << 30
        ),
        "trained": trained,
        "held_out": held_out,
        "skipped": [],
        "warnings": [],
        "history": History(curve=curve, probes=probes, measurements=measurements, uses={i.name: 8 for i in trained}),
    }
    return Account(**values | changes)
