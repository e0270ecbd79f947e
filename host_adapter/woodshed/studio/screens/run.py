"""Run: how one run is doing, and steering it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.responses import RedirectResponse, Response

from woodshed_schemas.display.chart import Chart, Point, averaged, chart_for, trend
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Preview
from woodshed_schemas.runs.finishing import finishing_changes
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder
from woodshed_schemas.settings import Settings, SongSettings

from ...jobs.timeline import Timeline, timeline_of
from ..web import Go, Page, Values, link, pasted_path, with_point
from ..work.changed_files import refuse_changed_files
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
    saved = saved_step(job)
    last = job["global_step"] if saved is None else saved  # what lies beyond was lost in a crash
    report = folder.read_report()
    settings = _settings(studio, folder) if job["state"] in FINAL_STATES else None
    with timeline_of(folder) as timeline:
        return Page(
            "run.html",
            name=job_id,
            job=job,
            is_over=job["state"] in FINAL_STATES,
            report=report if report and (report.step or 0) <= last else None,
            progress=timeline.progress if timeline.progress_at >= job["events_from"] else None,
            base_loss=timeline.base_loss,
            held_out=_curve(report.held_out_loss if report else [], timeline.held_out, job, last),
            training=_curve(report.training_loss if report else [], timeline.training, job, last),
            previews=_previews(folder, timeline, last),
            saved=saved,
            is_lent=studio.loans.lender() == job_id,
            ahead=studio.queue.ahead() if job["state"] == "queued" else None,
            retry=timeline.retry,
            missing=settings.data if settings and not os.path.exists(settings.data) else None,
            edited=bool(settings and _edited_since(studio, folder, settings)),
            warnings=[*job.get("damage", ()), *timeline.warnings],
            history=list(timeline.history),
            next_name=studio.unused_name(job_id),
        )


def saved_step(job: dict[str, Any]) -> int | None:
    """Where a run that lost its latest steps would carry on from. None if it lost none."""
    was_killed = job["state"] == "stopped" and job["rung"] in ("terminate", "kill")
    if not (was_killed or job["state"] in ("failed", "interrupted", "queued")):
        return None
    step = int(job["checkpoint"].rpartition("-")[2]) if job.get("checkpoint") else 0
    return step if step < job["global_step"] else None


def _settings(studio: Studio, folder: RunFolder) -> Settings | None:
    """None for a run that never began, or whose record is damaged, as its warnings then say."""
    with suppress(SettingsError):
        studio.limits.inside(folder.settings_file)
        return folder.read_settings()
    return None


def _takes_edits(studio: Studio, settings: Settings) -> bool:
    """A run with a LABELS folder of its user's own goes on with that."""
    if not isinstance(settings, SongSettings):
        return False
    return settings.labels is None or studio.catalogues.edits.gave(settings.labels)


def _edited_since(studio: Studio, folder: RunFolder, settings: Settings) -> bool:
    """Whether its songs have edits that it does not train on."""
    if not _takes_edits(studio, settings):
        return False
    assert isinstance(settings, SongSettings)
    is_fixed = settings.labels and settings.labels != studio.catalogues.edits.mirror_of(settings.data)
    fixed = settings.labels if is_fixed and settings.labels and settings.labels.exists() else folder.settings_file
    return any(change.time > fixed.stat().st_mtime for change in studio.catalogues.edits.changes(settings.data, 1))


def _curve(
    reported: list[tuple[int, float | None]], own: dict[int, float], job: dict[str, Any], last: int
) -> Curve | None:
    """A run that continues another has the earlier steps only in its report."""
    first = min(own, default=float("inf"))
    earlier = [(step, loss) for step, loss in reported if step < first and loss is not None]
    points = averaged([(step, loss) for step, loss in (*earlier, *sorted(own.items())) if step <= last])
    chart = chart_for(points, job["total_steps"]) if len(points) > 1 else None
    return Curve(chart, points, trend(points)) if chart else None


def _previews(folder: RunFolder, timeline: Timeline, last: int) -> list[tuple[Preview, list[Shown]]]:
    """Each row's latest event, with the base model and then the steps. Those whose files are gone are left out."""
    series: dict[str, list[Preview]] = {}
    for name, event in timeline.previews.items():
        if event.global_step <= last:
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
    if "lend" in values:
        studio.loans.borrow(job_id)
    else:
        studio.loans.forget(job_id)
        studio.queue.pause(job_id, release="release" in values)


def stop(studio: Studio, values: Values) -> None:
    job_id, _ = studio.run_named(values["run"])
    studio.queue.stop(job_id, after_epoch=False, force="force" in values)


def _moved(studio: Studio, values: Values) -> dict[str, Any]:
    """The new place of its songs, if the form gives one."""
    place = pasted_path(values["data"])
    return {"data": studio.limits.source(place, "data")} if place else {}


def resume(studio: Studio, values: Values) -> None:
    job_id, _ = studio.run_named(values["run"])
    studio.resume(job_id, _moved(studio, values))
    studio.loans.forget(job_id)


def continue_as_new(studio: Studio, values: Values) -> Go:
    """To train longer, or on songs and labels that have changed. The run itself stays as it is."""
    job_id, folder = studio.run_named(values["run"])
    job = studio.queue.status(job_id)
    if job["state"] not in FINAL_STATES:
        raise SettingsError(f"The run is {job['state']}; stop it first.")
    changes = _length(job, values) | _moved(studio, values)
    new_id = studio.limits.job_id(values["out"].strip(), "out")
    if new_id == job_id:
        raise SettingsError("This run stays as it is; give the new one another name.", "out")
    settings = studio.limits.playable(folder)
    data = Path(changes.get("data", settings.data))
    studio.check_new_run(new_id, data)
    if "accept_changed_data" in values:
        changes["accept_changed_data"] = True
        if _takes_edits(studio, settings):
            changes["labels"] = studio.catalogues.edits.labels_for(studio.limits.inside(data))
    else:
        refuse_changed_files(folder, settings, studio.limits, "tick the box to take that in, or put it back")
    studio.continue_as_new(folder, new_id, changes)
    return Go(link("/run", run=new_id))


def _length(job: dict[str, Any], values: Values) -> dict[str, Any]:
    """Empty if the run is to go on as it was planned."""
    hours = values["hours"].strip()
    if hours and values["steps"].strip():
        raise SettingsError("Give steps or hours, and leave the other empty.", "hours")
    if hours:
        return {"hours": with_point(hours)}
    steps = values.count("steps")
    if (values["steps"].strip() or job["state"] == "done") and (steps or 0) <= job["global_step"]:
        raise SettingsError(f"It has done {job['global_step']:,} steps; give a greater total, or hours.", "steps")
    return {"steps": steps}


def finish(studio: Studio, values: Values) -> Go:
    """Carry a finished run on with what it held out."""
    job_id, folder = studio.run_named(values["run"])
    studio.limits.check_run(folder.path)
    report = folder.read_report()
    if not (report and report.finish):
        raise SettingsError("This run has nothing held out to finish on, or is not done yet.")
    if not report.finish.from_best:  # else it is a new run, which takes the files as they are
        remedy = "put it back, or take that in under Train longer"
        refuse_changed_files(folder, folder.read_settings(), studio.limits, remedy)
    new_id = studio.unused_name(f"{job_id}-all")
    studio.continue_as_new(folder, new_id, finishing_changes(folder.path, report.finish))
    return Go(link("/run", run=new_id))
