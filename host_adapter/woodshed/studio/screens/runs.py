"""Runs: every run under the output root, whoever started it, and all that waits its turn."""

from functools import lru_cache
from pathlib import PurePath

from woodshed_schemas.display.wordings import title_of
from woodshed_schemas.runs.folder import FINAL_STATES
from woodshed_schemas.settings.recipe import value_in_words

from ...jobs.limits import Limits
from ...jobs.standings import OTHER_TESTS, Standing, gain_in_words, has_several_tests, standings
from ..web import Page, Paged, Values
from ..work.studio import Studio
from .run import saved_step

_PAGE = 50


def runs(studio: Studio, values: Values) -> Page:
    jobs, warnings = studio.queue.every()
    queued = sorted((name for name in jobs if "queue_position" in jobs[name]), key=lambda n: jobs[n]["queue_position"])
    others = [(name, job) for name, job in jobs.items() if name not in queued]
    endings = tuple((name, job["updated"] if job["state"] in FINAL_STATES else None) for name, job in others)
    standing = _standings(studio.limits, endings)
    several_tests = has_several_tests(list(standing.values()))
    paged = Paged(others, values.count("page"), _PAGE)
    return Page(
        "runs.html",
        paged=paged,
        gains={name: gain_in_words(standing[name], name_test=several_tests) for name, _ in paged.shown},
        differs={name: _differences(standing[name]) for name, _ in paged.shown},
        other_tests=OTHER_TESTS if several_tests else "",
        queued=queued,
        ahead=studio.queue.ahead() if queued else None,
        saved_step=saved_step,
        tasks=studio.tasks.active(),
        warnings=warnings,
        root=studio.limits.root,
    )


@lru_cache(maxsize=1)
def _standings(limits: Limits, endings: tuple[tuple[str, float | None], ...]) -> dict[str, Standing]:
    """It reads every run's records, so an open page asks again only when a run comes, goes or ends."""
    by_folder = standings([limits.root / name for name, _ in endings], limits.may_read)
    return {name: by_folder[limits.root / name] for name, _ in endings}


def _differences(standing: Standing) -> list[str]:
    shown = {name: PurePath(value).name if name == "data" else value for name, value in standing.differs.items()}
    return [f"{title_of(name)}: {value_in_words(value)}" for name, value in shown.items()]


def cancel_task(studio: Studio, values: Values) -> None:
    studio.tasks.cancel(values["task"])
