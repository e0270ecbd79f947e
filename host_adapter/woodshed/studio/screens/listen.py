"""Listen: a run's steps beside its base, from one seed and at one loudness, and then the file to take away.

What is made here is kept in the run's folder, under comparisons/ and exports/.
"""

import os
import random
import re
import secrets
import zipfile
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from starlette.responses import FileResponse, Response

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import new_output
from woodshed_schemas.messages import listed, with_figure
from woodshed_schemas.protocol.requests import ComparedClip, Comparison, KeptStep
from woodshed_schemas.runs.any_adapter import find_adapter
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.kept_steps import find_step, kept_steps
from woodshed_schemas.runs.listening import resolve_compare, spread
from woodshed_schemas.settings import SongSettings
from woodshed_schemas.settings.players import PROGRAMS

from ...jobs.exports import Export, Exported
from ...jobs.overview import is_run
from ...jobs.records import read_record, write_record
from ...jobs.tasks import Task
from ..media import media_file, media_link
from ..web import Go, Page, Values, link, pasted_path, with_point
from ..work import recordings
from ..work.limits import Absent
from ..work.studio import Studio
from .run import to_latest_run

_TYPED = ("prompt", "lyrics", "bpm", "keyscale", "language", "seconds", "seed", "strengths", "fast")
_OF_RECORDING = ("audio", "task", "repaint", "extend")


class Compared(BaseModel):
    typed: dict[str, str]
    comparison: Comparison
    shuffle: str = ""  # the seed of the order in which its takes are heard blind
    is_blind: bool = False
    pick: int | None = None  # among the comparison's clips

    @property
    def order(self) -> list[int]:
        """Of the clips, as they are shown. A take goes by its place in this, which says nothing of what it is."""
        clips = self.comparison.clips
        if not self.shuffle:
            return list(range(len(clips)))
        playable = [index for index, clip in enumerate(clips) if clip.path]
        return random.Random(self.shuffle).sample(playable, len(playable))

    @property
    def picked(self) -> ComparedClip | None:
        return dict(enumerate(self.comparison.clips)).get(-1 if self.pick is None else self.pick)


class Picks(BaseModel):
    """A run's steps that were picked, in its own comparisons or in another run's."""

    strengths: dict[int, float] = {}  # by step, the latest last

    def after(self, clip: ComparedClip) -> "Picks":
        others = {step: strength for step, strength in self.strengths.items() if step != clip.step}
        return Picks(strengths=others | {clip.step: clip.strength})


def _picks_file(folder: RunFolder) -> Path:
    return folder.path / "comparisons" / "picks.json"


def _picks(studio: Studio, folder: RunFolder) -> Picks:
    return read_record(studio.limits.inside(_picks_file(folder)), Picks) or Picks()


def _comparisons(studio: Studio, folder: RunFolder) -> dict[int, Compared]:
    """By number, the latest first."""
    files = [file for file in folder.path.glob("comparisons/*.json") if file.stem.isdecimal()]
    files = [file for file in files if file.with_suffix("").is_dir() and studio.limits.may_read(file)]
    records = {int(file.stem): read_record(file, Compared) for file in files}
    return {number: record for number in sorted(records, reverse=True) if (record := records[number])}


def _exports(studio: Studio, folder: RunFolder) -> list[Exported]:
    """The latest first."""
    whole = folder.path.glob("exports/[!.]*.json")  # one that is being written is hidden
    files = sorted(filter(studio.limits.may_read, whole), key=os.path.getmtime)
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
    comparing = studio.notices.task(f"compare {job_id}")
    is_typed_last = comparing and comparing.state != "done" and not values["comparison"]
    typed = comparing.typed if comparing and is_typed_last else compared.typed if compared else {}
    takes = _takes(job_id, folder, number or 0, compared) if compared else []
    picked = compared.picked if compared else None
    picks = _picks(studio, folder)
    if picked and picked.step and values["comparison"] and _run_of(picked, studio, job_id) == job_id:
        picks = picks.after(picked)  # an earlier comparison that is opened offers its own pick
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
        takes=takes,
        shuffle=compared.shuffle if compared else "",
        hidden=bool(compared and compared.is_blind),
        picked_step=next((step for step in reversed(picks.strengths) if step in [kept.step for kept in steps]), None),
        strengths={step: f"{strength:g}" for step, strength in picks.strengths.items()},
        picked=picked,
        picked_run=_run_of(picked, studio, job_id),
        comparing=comparing,
        exporting=studio.notices.task(f"export {job_id}"),
        exports=_exports(studio, folder),
        programs=PROGRAMS,
        with_figure=with_figure,
    )


def _take_file(folder: RunFolder, number: int, clip: ComparedClip) -> Path:
    return folder.path / "comparisons" / str(number) / Path(clip.path or "").name


def _takes(job_id: str, folder: RunFolder, number: int, compared: Compared) -> list[tuple[ComparedClip, str]]:
    """Each with the address that plays it. A file's name would give a shuffled take away."""
    clips = [compared.comparison.clips[index] for index in compared.order]
    if not compared.shuffle:
        return [(clip, media_link(_take_file(folder, number, clip))) for clip in clips]
    fields = {"run": job_id, "comparison": number, "shuffle": compared.shuffle}
    return [(clip, link("/take", **fields, take=place)) for place, clip in enumerate(clips, 1)]


def _named(studio: Studio, values: Values) -> tuple[RunFolder, int, Compared]:
    _, folder = studio.run_named(values["run"])
    number = values.count("comparison") or 0
    compared = _comparisons(studio, folder).get(number)
    if compared is None:
        raise Absent("Those takes are gone; make them again.")
    return folder, number, compared


def _index_of(compared: Compared, values: Values) -> int:
    """Among the clips, of the take that a page names by its place."""
    index = dict(enumerate(compared.order, 1)).get(values.count("take") or 0)
    if index is None or values["shuffle"] != compared.shuffle:
        raise Absent("The takes have been shuffled since; listen to them again.")
    return index


def _keep(studio: Studio, folder: RunFolder, number: int, compared: Compared, **changes: object) -> None:
    file = folder.path / "comparisons" / f"{number}.json"
    studio.limits.writable(file)
    write_record(file, compared.model_copy(update=changes))


def take(studio: Studio, values: Values) -> Response:
    folder, number, compared = _named(studio, values)
    clip = compared.comparison.clips[_index_of(compared, values)]
    return media_file(studio, _take_file(folder, number, clip), convert="converted" in values)


def pick(studio: Studio, values: Values) -> None:
    folder, number, compared = _named(studio, values)
    index = _index_of(compared, values)
    clip = compared.comparison.clips[index]
    job_id, _ = studio.run_named(values["run"])
    if clip.step and (run := _run_of(clip, studio, job_id)):
        _, owner = studio.run_named(run)
        studio.limits.writable(_picks_file(owner))
        write_record(_picks_file(owner), _picks(studio, owner).after(clip))
    _keep(studio, folder, number, compared, pick=index, is_blind=False)


def _first_ticked(steps: list[KeptStep]) -> list[str]:
    """The two that the verdict offers, where it offers two."""
    offered = [kept for kept in steps if kept.default or kept.closer]
    return [str(kept.step) for kept in (offered if len(offered) > 1 else spread(steps))]


def _other_runs(studio: Studio, job_id: str) -> list[str]:
    """Those that can be played beside this one, the latest first."""
    jobs, _ = studio.queue.every()
    model = jobs.get(job_id, {}).get("model")
    return [name for name, job in jobs.items() if name != job_id and job.get("kept_steps") and job["model"] == model]


def _run_of(clip: ComparedClip | None, studio: Studio, job_id: str) -> str | None:
    """The name of the run that a take is of. Another run is given by its folder, and this one's steps by theirs."""
    root = studio.limits.root
    if not (clip and clip.adapter) or Path(clip.adapter).is_relative_to(root / job_id):
        return job_id
    given = Path(clip.adapter)
    return given.relative_to(root).as_posix() if given.is_relative_to(root) and is_run(given) else None


def _other_adapters(studio: Studio, values: Values) -> list[Path]:
    """The ticked runs, and then an adapter from anywhere that the studio may read."""
    runs = dict(map(studio.run_named, values.file_names("others"))).values()
    for run in runs:
        studio.limits.playable(run)
    paths = [run.path for run in runs]
    if pasted := pasted_path(values["adapter"]):
        paths.append(Path(studio.limits.source(pasted, "adapter")))
        find_adapter(paths[-1], None, "adapter")  # so that a refusal is shown at its own field
    return paths


def _beside_others(request: dict[str, Any], folder: RunFolder, others: list[Path]) -> dict[str, Any]:
    """The ticked steps stand beside any other adapter, and the step that each other run suggests."""
    if not others:
        return request
    own = [find_step(folder, int(step), "steps_kept").path for step in request["steps_kept"].split(",")]
    return request | {"run": [*own, *others], "steps_kept": None}


def _with_points(strengths: str) -> str:
    """Among numbers that have no point and no space between them, a comma is a decimal one."""
    words = strengths.split()
    return " ".join(word if "." in word else re.sub(r"(?<=\d),(?=\d)", ".", word) for word in words)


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
    typed |= {name: with_point(typed[name]) for name in ("bpm", "seconds", "extend") if name in typed}
    if "strengths" in typed:
        typed["strengths"] = _with_points(typed["strengths"])
    places = (folder.path / "comparisons" / str(number) for number in count(1))
    out = next(place for place in places if not (place.exists() or place.with_suffix(".json").exists()))
    request: dict[str, Any] = {name: text for name, text in typed.items() if name not in _OF_RECORDING}
    request |= {"run": folder.path, "out": out}
    if "audio" in typed:
        request |= recordings.rework_settings(values.file_names("audio")[0], typed, studio.limits)
        request.pop("seconds", None)  # a recording has a length of its own
    elif isinstance(settings, SongSettings) and "lyrics" not in typed:  # typed lyrics get the length that they need
        request.setdefault("seconds", settings.preview_seconds)
    studio.limits.check_fast(resolve_compare(request, studio.limits.hub_files).sample)
    others = _other_adapters(studio, values)
    if others:
        typed |= {"others": "\n".join(values.every("others")), "adapter": values["adapter"].strip()}
        resolve_compare(_beside_others(request, folder, others), studio.limits.hub_files)

    def render(task: Task) -> None:
        # A run that trained on while this waited may have replaced a step with a better one.
        still_kept = {str(kept.step): kept.default for kept in kept_steps(folder)}
        gone = [step for step in steps if step not in still_kept]
        if gone:
            chosen = [step for step, is_best in still_kept.items() if step in steps or is_best]
            request["steps_kept"] = typed["steps_kept"] = ",".join(chosen)
            task.warnings.append(f"The run no longer keeps step {listed(gone)}, so its suggested step stands in.")
        comparison = studio.ask(task, "compare", _beside_others(request, folder, others), Comparison)
        # Knowing which take is which sways the ear, so they are first heard blind, unless one has an error to show.
        shuffle = secrets.token_hex(4) if all(clip.path for clip in comparison.clips) else ""
        compared = Compared(typed=typed, comparison=comparison, shuffle=shuffle, is_blind=bool(shuffle))
        write_record(out.with_suffix(".json"), compared)
        comparison.raise_if_incomplete()

    studio.tasks.start(f"compare {job_id}", f"Comparing the steps of {job_id}", "heavy", render, typed)
    return Go(link("/listen", run=job_id))


def go_blind(studio: Studio, values: Values) -> None:
    _keep(studio, *_named(studio, values), shuffle=secrets.token_hex(4), is_blind=True)


def show_names(studio: Studio, values: Values) -> None:
    _keep(studio, *_named(studio, values), shuffle="", is_blind=False)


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
