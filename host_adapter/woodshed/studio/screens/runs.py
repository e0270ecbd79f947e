"""Runs: every run under the output root, whoever started it, and all that waits its turn."""

from ..web import Page, Paged, Values
from ..work.studio import Studio

_PAGE = 50


def runs(studio: Studio, values: Values) -> Page:
    jobs, warnings = studio.queue.every()
    queued = sorted((name for name in jobs if "queue_position" in jobs[name]), key=lambda n: jobs[n]["queue_position"])
    others = [(name, job) for name, job in jobs.items() if name not in queued]
    return Page(
        "runs.html",
        paged=Paged(others, values.count("page"), _PAGE),
        queued=queued,
        tasks=studio.tasks.active(),
        warnings=warnings,
        root=studio.limits.root,
    )


def cancel_task(studio: Studio, values: Values) -> None:
    studio.tasks.cancel(values["task"])
