"""The default length, beside the official guide's."""

import pytest

from tests.support import no_hub
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.migrations import FORMAT_1
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import lengths
from woodshed_trainer.setup.lengths import order_of
from woodshed_trainer.state.checkpoints import Progress


@pytest.mark.parametrize(
    ("values", "count", "lyrics", "steps", "official"),
    [
        ({}, 16, "la la", 4800, 12_800),
        ({}, 16, None, 16_800, 44_800),
        ({}, 60, "la la", 18_000, 39_000),
        ({}, 100, None, 105_000, 175_000),
        (FORMAT_1["acestep"], 16, "la la", 1400, 11_200),
        (FORMAT_1["acestep"], 100, None, 3000, 43_750),
        ({"model": "stable-audio"}, 4, None, 4200, 1000),
        ({"model": "stable-audio"}, 12, None, 10_000, 1000),
    ],
)
def test_a_run_with_no_length_says_its_own_and_the_guides(job, values, count, lyrics, steps, official):
    settings = resolve_settings({"data": job["data"], **values}, no_hub)
    items = [Item(path="", name=f"{n}", digest="", group="", seconds=210, lyrics=lyrics) for n in range(count)]
    order, progress = order_of(settings, items, 1), Progress()
    (note,) = lengths.set_length(progress, settings, items, order, Watch())
    assert (progress.total_steps, lengths.guide(settings, items, order).steps) == (steps, official)
    assert f"takes {steps} steps" in note
    assert f"{official} steps" in note
