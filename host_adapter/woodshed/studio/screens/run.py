"""Run: how one run is doing, and steering it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.responses import RedirectResponse, Response

from woodshed_schemas.display.chart import Chart, Point, averaged, chart_for, trend
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Preview
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder
from woodshed_schemas.settings import SongSettings

from ...jobs.timeline import Timeline, timeline_of
from ..web import Go, Page, Values, link
from ..work.studio import Studio

_MOST_PREVIEWS = 12  # steps of each


@dataclass(frozen=True)
class Curve:
    chart: Chart
    points: list[Point]
    trend: list[Point]


@dataclass(frozen=True)
class Shown:
    """A preview at one step."""

    step: int
    path: Path
    picture: Path | None  # a sound's spectrogram


def to_latest_run(studio: Studio, values: Values, route: str, screen: str) -> Page | Response:
    """The one that is training, or else the last to have changed.

    Its name goes into the address, or an open page would become another run's as soon as that one started.
    """
    jobs, _ = studio.queue.every()
    latest = studio.training() or next(iter(jobs), None)
    address = link(route, run=latest) if latest else None
    if address and not values.live:
        return RedirectResponse(address)
    return Page("empty.html", screen=screen, latest=address)


def run(studio: Studio, values: Values) -> Page | Response:
    name = values["run"]
    if not name:
        return to_latest_run(studio, values, "/run", "Run")
    job_id, folder = studio.run_named(name)
    job = studio.queue.status(job_id)
    for file in (folder.events_file, folder.report_json):
        studio.limits.inside(file)
    report = folder.read_report()
    with timeline_of(folder) as timeline:
        return Page(
            "run.html",
            name=job_id,
            job=job,
            is_over=job["state"] in FINAL_STATES,
            report=report,
            progress=timeline.progress,
            base_loss=timeline.base_loss,
            held_out=_curve(report.held_out_loss if report else [], timeline.held_out, job),
            training=_curve(report.training_loss if report else [], timeline.training, job),
            previews=_previews(folder, timeline),
            warnings=[*job.get("damage", ()), *timeline.warnings],
            history=list(timeline.history),
            next_name=studio.unused_name(job_id),
        )


def _curve(reported: list[tuple[int, float | None]], own: dict[int, float], job: dict[str, Any]) -> Curve | None:
    """A run that continues another has the earlier steps only in its report."""
    first = min(own, default=float("inf"))
    earlier = [(step, loss) for step, loss in reported if step < first and loss is not None]
    points = averaged([*earlier, *sorted(own.items())])
    chart = chart_for(points, job["total_steps"]) if len(points) > 1 else None
    return Curve(chart, points, trend(points)) if chart else None


def _previews(folder: RunFolder, timeline: Timeline) -> list[tuple[Preview, list[Shown]]]:
    """Each row's latest event, with the base model and then the steps. Those whose files are gone are left out."""
    series: dict[str, list[Preview]] = {}
    for name, event in timeline.previews.items():
        series.setdefault(name.rpartition("_")[0], []).append(event)
    found = []
    for events in series.values():
        events.sort(key=lambda event: event.global_step)
        spread = events[:: -(len(events) // _MOST_PREVIEWS + 1)][::-1]  # from the end, so that the latest is there
        recorded = {0: events[-1].base_path} | {event.global_step: event.path for event in spread}
        paths = {step: folder.previews / os.path.basename(path) for step, path in recorded.items() if path}
        shown = [_shown(step, path) for step, path in paths.items() if path.is_file()]
        if shown:
            found.append((events[-1], shown))
    return found


def _shown(step: int, path: Path) -> Shown:
    picture = path.with_suffix(".png")
    return Shown(step, path, picture if picture.is_file() else None)


def pause(studio: Studio, values: Values) -> None:
    job_id, _ = studio.run_named(values["run"])
    studio.queue.pause(job_id, release="release" in values)


def stop(studio: Studio, values: Values) -> None:
    job_id, _ = studio.run_named(values["run"])
    studio.queue.stop(job_id, after_epoch=False, force="force" in values)


def resume(studio: Studio, values: Values) -> None:
    job_id, _ = studio.run_named(values["run"])
    studio.resume(job_id, {})


def continue_as_new(studio: Studio, values: Values) -> Go:
    """To train longer, or on songs and labels that have changed. The run itself stays as it is."""
    job_id, folder = studio.run_named(values["run"])
    job = studio.queue.status(job_id)
    if job["state"] not in FINAL_STATES:
        raise SettingsError(f"The run is {job['state']}; stop it first.")
    steps = values.count("steps")
    if (values["steps"].strip() or job["state"] == "done") and (steps or 0) <= job["global_step"]:
        raise SettingsError(f"It has done {job['global_step']:,} steps; give a greater total.", "steps")
    new_id = studio.limits.job_id(values["out"].strip(), "out")
    if new_id == job_id:
        raise SettingsError("This run stays as it is; give the new one another name.", "out")
    settings = studio.limits.playable(folder)
    changes: dict[str, Any] = {"steps": steps}
    if "accept_changed_data" in values:
        changes["accept_changed_data"] = True
        if isinstance(settings, SongSettings) and not settings.labels:  # its folder was first edited after it began
            changes["labels"] = studio.catalogues.edits_of(settings.data)
    studio.continue_as_new(folder, new_id, changes)
    return Go(link("/run", run=new_id))
