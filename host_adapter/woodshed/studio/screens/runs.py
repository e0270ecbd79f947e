"""Runs: every run under the output root, whoever started it, and all that waits its turn."""

from pathlib import PurePath

from woodshed_schemas.display.wordings import title_of
from woodshed_schemas.settings.recipe import value_in_words

from ...jobs.standings import OTHER_TESTS, Standing, gain_in_words, has_several_tests, standings
from ..web import Page, Paged, Values
from ..work.studio import Studio

_PAGE = 50


def runs(studio: Studio, values: Values) -> Page:
    jobs, warnings = studio.queue.every()
    queued = sorted((name for name in jobs if "queue_position" in jobs[name]), key=lambda n: jobs[n]["queue_position"])
    others = [(name, job) for name, job in jobs.items() if name not in queued]
    by_folder = standings([studio.limits.root / name for name, _ in others], studio.limits.may_read)
    several_tests = has_several_tests(list(by_folder.values()))
    standing = {name: by_folder[studio.limits.root / name] for name, _ in others}
    return Page(
        "runs.html",
        paged=Paged(others, values.count("page"), _PAGE),
        gains={name: gain_in_words(one, name_test=several_tests) for name, one in standing.items()},
        differs={name: _differences(one) for name, one in standing.items()},
        other_tests=OTHER_TESTS if several_tests else "",
        queued=queued,
        tasks=studio.tasks.active(),
        warnings=warnings,
        root=studio.limits.root,
    )


def _differences(standing: Standing) -> list[str]:
    shown = {name: PurePath(value).name if name == "data" else value for name, value in standing.differs.items()}
    return [f"{title_of(name)}: {value_in_words(value)}" for name, value in shown.items()]


def cancel_task(studio: Studio, values: Values) -> None:
    studio.tasks.cancel(values["task"])
