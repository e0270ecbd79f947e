"""Listen: a run's steps beside its base, from one seed and at one loudness, and then the file to take away.

What is made here is kept in the run's folder, under comparisons/ and exports/.
"""

import os
import random
import secrets
import zipfile
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from starlette.responses import FileResponse, Response

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import new_output
from woodshed_schemas.messages import listed
from woodshed_schemas.protocol.requests import ComparedClip, Comparison, KeptStep
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.kept_steps import find_step, kept_steps
from woodshed_schemas.runs.listening import resolve_compare, spread
from woodshed_schemas.settings import SongSettings
from woodshed_schemas.settings.players import PROGRAMS

from ...jobs.exports import Export, Exported
from ...jobs.overview import is_run
from ...jobs.records import read_record, write_record
from ...jobs.tasks import Task
from ..web import Go, Page, Values, as_field, link
from ..work import recordings
from ..work.limits import Absent
from ..work.studio import Studio
from .run import to_latest_run

_TYPED = ("prompt", "lyrics", "bpm", "keyscale", "language", "seconds", "seed", "strengths", "fast")
_OF_RECORDING = ("audio", "task", "repaint", "extend")


class Compared(BaseModel):
    typed: dict[str, str]
    comparison: Comparison


def _comparisons(studio: Studio, folder: RunFolder) -> dict[int, Compared]:
    """By number, the latest first."""
    files = [file for file in folder.path.glob("comparisons/*.json") if file.stem.isdecimal()]
    files = [file for file in files if file.with_suffix("").is_dir() and studio.limits.may_read(file)]
    records = {int(file.stem): read_record(file, Compared) for file in files}
    return {number: record for number in sorted(records, reverse=True) if (record := records[number])}


def _exports(studio: Studio, folder: RunFolder) -> list[Exported]:
    """The latest first."""
    files = sorted(filter(studio.limits.may_read, folder.path.glob("exports/*.json")), key=os.path.getmtime)
    records = filter(None, (read_record(file, Exported) for file in reversed(files)))
    return [record for record in records if (folder.path / "exports" / record.download).is_file()]


def listen(studio: Studio, values: Values) -> Page | Response:
    name = values["run"]
    if not name:
        return to_latest_run(studio, values, "/listen", "Listen")
    job_id, folder = studio.run_named(name)
    steps = kept_steps(folder)
    if not steps:
        return Page("empty.html", screen="Listen", name=job_id)
    studio.limits.inside(folder.settings_file)
    settings = folder.read_settings()
    comparisons = _comparisons(studio, folder)
    number = values.count("comparison")
    number = number if number in comparisons else next(iter(comparisons), None)
    compared = comparisons.get(number or 0)
    comparing = studio.tasks.get(f"compare {job_id}")
    typed = comparing.typed if comparing and comparing.state != "done" else compared.typed if compared else {}
    takes = list(enumerate(compared.comparison.clips if compared else ()))
    blind = values["blind"]
    if blind:
        takes = [(index, clip) for index, clip in takes if clip.path]
        random.Random(f"{blind} {number}").shuffle(takes)
    picked = next((clip for index, clip in takes if index == values.count("pick")), None)
    return Page(
        "listen.html",
        name=job_id,
        folder=folder.path,
        settings=settings,
        own_songs=recordings.songs_of(settings, studio.limits),
        earlier_takes=recordings.takes_of(folder.path, {key: one.comparison for key, one in comparisons.items()}),
        steps=steps,
        ticked=typed["steps_kept"].split(",") if "steps_kept" in typed else _first_ticked(steps),
        others=_other_runs(studio, job_id),
        ticked_others=typed.get("others", "").splitlines(),
        prompt=compared.comparison.clips[0].prompt if takes and compared else "",
        comparisons=comparisons,
        number=number,
        typed=typed,
        takes=[(index, clip, Path(clip.path or "").name) for index, clip in takes],
        blind=blind,
        picked=picked,
        picked_run=_run_of(picked, studio, job_id),
        comparing=comparing,
        exporting=studio.tasks.get(f"export {job_id}"),
        exports=_exports(studio, folder),
        programs=PROGRAMS,
    )


def _first_ticked(steps: list[KeptStep]) -> list[str]:
    """The two that the verdict offers, where it offers two."""
    offered = [kept for kept in steps if kept.default or kept.closer]
    return [str(kept.step) for kept in (offered if len(offered) > 1 else spread(steps))]


def _other_runs(studio: Studio, job_id: str) -> list[str]:
    """Those that can be played beside this one, the latest first."""
    jobs, _ = studio.queue.every()
    model = jobs.get(job_id, {}).get("model")
    return [name for name, job in jobs.items() if name != job_id and job.get("kept_steps") and job["model"] == model]


def _run_of(clip: ComparedClip | None, studio: Studio, job_id: str) -> str:
    """The name of the run that a take is of. Another run is given by its folder, and this one's steps by theirs."""
    given = Path(clip.adapter) if clip and clip.adapter else None
    root = studio.limits.root
    if given and given.is_relative_to(root) and is_run(given):
        return given.relative_to(root).as_posix()
    return job_id


def _beside_others(request: dict[str, Any], folder: RunFolder, others: list[RunFolder]) -> dict[str, Any]:
    """The ticked steps stand beside the step that each other run suggests."""
    if not others:
        return request
    own = [find_step(folder, int(step), "steps_kept").path for step in request["steps_kept"].split(",")]
    return request | {"run": [*own, *(other.path for other in others)], "steps_kept": None}


def _refuse_second(studio: Studio, key: str) -> None:
    task = studio.tasks.get(key)
    if task and task.active:
        raise SettingsError("The last one is still being made; wait for it, or cancel it.")


def compare(studio: Studio, values: Values) -> Go:
    job_id, folder = studio.run_named(values["run"])
    settings = studio.limits.playable(folder)
    _refuse_second(studio, f"compare {job_id}")
    steps = values.every("steps_kept")
    if not steps:
        raise SettingsError("Tick at least one step.", "steps_kept")
    typed = {name: values[name].strip() for name in (*_TYPED, *_OF_RECORDING) if values[name].strip()}
    typed["steps_kept"] = ",".join(steps)
    places = (folder.path / "comparisons" / str(number) for number in count(1))
    out = next(place for place in places if not (place.exists() or place.with_suffix(".json").exists()))
    request: dict[str, Any] = {name: text for name, text in typed.items() if name not in _OF_RECORDING}
    request |= {"run": folder.path, "out": out}
    if "audio" in typed:
        request |= recordings.rework_settings(values.file_names("audio")[0], typed, studio.limits)
        request.pop("seconds", None)  # a recording has a length of its own
    elif isinstance(settings, SongSettings) and "lyrics" not in typed:  # typed lyrics get the length that they need
        request.setdefault("seconds", settings.preview_seconds)
    resolve_compare(request, studio.limits.hub_files)
    others = dict(map(studio.run_named, values.file_names("others")))
    for other in others.values():
        studio.limits.playable(other)
    if others:
        typed["others"] = "\n".join(map(as_field, others))
        resolve_compare(_beside_others(request, folder, list(others.values())), studio.limits.hub_files)

    def render(task: Task) -> None:
        # A run that trained on while this waited may have replaced a step with a better one.
        still_kept = {str(kept.step): kept.default for kept in kept_steps(folder)}
        gone = [step for step in steps if step not in still_kept]
        if gone:
            chosen = [step for step, is_best in still_kept.items() if step in steps or is_best]
            request["steps_kept"] = typed["steps_kept"] = ",".join(chosen)
            task.warnings.append(f"The run no longer keeps step {listed(gone)}, so its suggested step stands in.")
        comparison = studio.ask(task, "compare", _beside_others(request, folder, list(others.values())), Comparison)
        write_record(out.with_suffix(".json"), Compared(typed=typed, comparison=comparison))
        comparison.raise_if_incomplete()

    studio.tasks.start(f"compare {job_id}", f"Comparing the steps of {job_id}", "heavy", render, typed)
    # Knowing which run is which sways the ear, so several are first heard without their names.
    blind = secrets.token_hex(4) if others else values["blind"]
    return Go(link("/listen", run=job_id, blind=blind))


def go_blind(studio: Studio, values: Values) -> Go:
    """The address holds the seed of the shuffle, so that a reload keeps the order."""
    return Go(link("/listen", run=values["run"], comparison=values["comparison"], blind=secrets.token_hex(4)))


def export(studio: Studio, values: Values) -> None:
    job_id, folder = studio.run_named(values["run"])
    settings = studio.limits.playable(folder)
    _refuse_second(studio, f"export {job_id}")
    target = values["target"]
    if target not in [player.name for player in settings.players]:
        raise SettingsError("Choose the program that will play it.", "target")
    step = find_step(folder, values.count("step") or 0, "step").step
    wanted = Export(folder, step, target)

    def write(task: Task) -> None:
        recorded = read_record(wanted.record, Exported)
        file = wanted.out.with_name(wanted.write(studio, task).download)
        if wanted.out.is_dir() and not (recorded and file.is_file()):
            _zip(wanted.out, file)

    studio.tasks.start(f"export {job_id}", f"Writing step {step:,} for {PROGRAMS[target]}", "short", write)


def _zip(folder: Path, out: Path) -> None:
    """Uncompressed, since weights hardly shrink, and a merged planner's gigabytes would take minutes."""
    with new_output(out) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder.parent))


def download(studio: Studio, values: Values) -> Response:
    _, folder = studio.run_named(values["run"])
    name = values["file"]
    if name != os.path.basename(name) or name not in (record.download for record in _exports(studio, folder)):
        raise Absent(f"This run has no export called {name}; make it again under Listen.")
    file = studio.limits.inside(folder.path / "exports" / name)
    return FileResponse(file, media_type="application/octet-stream", filename=name)
