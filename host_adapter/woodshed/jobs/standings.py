"""How runs stand beside each other: their gains, which of those can be compared, and how their recipes differ."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import action
from woodshed_schemas.protocol.report import Report
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.recipe import recipe_of

_SAME_LOSS = 1e-3  # relative; rounding moves a loss by less, and other windows, noise or labels by more
OTHER_TESTS = (
    "Gains of different tests can't be compared, since they were measured on other songs or probes, or from another "
    "start. " + action("evaluate") + " puts runs to one test."
)


class Standing(BaseModel):
    gain: float | None = None  # of its best step so far, as a fraction of the held-out loss at its start
    test: int | None = None  # numbered from 1; only the gains of one test can be compared
    differs: dict[str, Any] = {}  # its value of each setting that the runs of its family don't all share


def standings(runs: Sequence[Path], may_read: Callable[[Path], bool] = lambda path: True) -> dict[Path, Standing]:
    """A run whose records can't be read has a standing that says nothing."""
    found = {run: Standing() for run in runs}
    settings: dict[Path, Settings] = {}
    tests: list[Report] = []
    for run in runs:
        folder = RunFolder(run)
        with suppress(WoodshedError):
            if may_read(folder.settings_file):
                settings[run] = folder.read_settings()
        report = folder.read_report() if may_read(folder.report_json) else None
        if report and report.gain:
            found[run].gain = report.gain.share
            found[run].test = _test_number(report, tests)
    for family in {one.family for one in settings.values()}:
        recipes = {run: _with_data(one) for run, one in settings.items() if one.family == family}
        first = next(iter(recipes.values()))
        differing = [name for name in first if any(recipe[name] != first[name] for recipe in recipes.values())]
        for run, recipe in recipes.items():
            found[run].differs = {name: recipe[name] for name in differing}
    return found


def has_several_tests(found: Sequence[Standing]) -> bool:
    return len({standing.test for standing in found} - {None}) > 1


def gain_in_words(standing: Standing, *, name_test: bool) -> str:
    if standing.gain is None:
        return ""
    return f"{standing.gain:.2%} (test {standing.test})" if name_test else f"{standing.gain:.2%}"


def _with_data(settings: Settings) -> dict[str, Any]:
    return {"data": str(settings.data), **recipe_of(settings)}


def _test_number(report: Report, tests: list[Report]) -> int:
    """`tests` has a report of each test so far, and gains this one if it is new."""
    for number, other in enumerate(tests, 1):
        if _is_same_test(report, other):
            return number
    tests.append(report)
    return len(tests)


def _is_same_test(one: Report, other: Report) -> bool:
    """The same start scores the same on the same probes, whichever settings led to them."""
    ours = one.held_out_by_item
    theirs = other.held_out_by_item
    if (one.model, one.from_adapter) != (other.model, other.from_adapter) or not ours or ours.keys() != theirs.keys():
        return False
    return all(
        math.isclose(ours[name].base_loss or 0, theirs[name].base_loss or 0, rel_tol=_SAME_LOSS) for name in ours
    )
