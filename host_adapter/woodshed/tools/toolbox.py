"""The tools for function calling: their JSON Schemas, and a dispatcher that keeps to the host's limits."""

import json
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from woodshed_schemas.display.wordings import in_tools
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.messages import setting, worded
from woodshed_schemas.protocol.items import Inspection
from woodshed_schemas.protocol.requests import Plan
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder
from woodshed_schemas.runs.kept_steps import choose, nothing_kept
from woodshed_schemas.runs.resolve import check_output, resolve_settings
from woodshed_schemas.settings import Settings, SongSettings, validated
from woodshed_schemas.settings.names import nearest_name
from woodshed_schemas.userfiles.formats import ENCODED_SUFFIXES, read_suffixes

from ..jobs.apart import detaching_warning
from ..jobs.commands import Answer, Place, ask
from ..jobs.edits import LabelEdits
from ..jobs.exports import Export, Exported
from ..jobs.limits import Limits
from ..jobs.workbench import Workbench
from . import statuses
from .definitions import PAGE, TOOLS
from .samples import Samples

Result = dict[str, Any]

_ITEM_FIELDS = {"path", "seconds", "width", "height", "caption", "lyrics", "bpm", "keyscale", "version_of", "use"}
_SONGS = (*read_suffixes("songs"), *ENCODED_SUFFIXES)


class Toolbox:
    """The tools of one output root.

    Data and model folders must lie in `allow` or under the root. `models` lists all that may be trained; by default,
    the short names and any readable folder. `max_jobs` train at once, and the rest wait their turn.
    """

    def __init__(
        self,
        output_root: Place,
        allow: Iterable[Place] = (),
        models: Iterable[Place] | None = None,
        max_jobs: int = 1,
        python: Place | None = None,
    ) -> None:
        if isinstance(allow, str | os.PathLike) or isinstance(models, str | os.PathLike):
            raise TypeError("allow and models are lists, even of one")  # the letters of a path would allow "/"
        if max_jobs < 1:
            raise SettingsError("max_jobs must be at least 1.", "max_jobs")
        self.limits = Limits(output_root, allow, models, python)
        self._bench = Workbench(self.limits, max_jobs, python)
        self._queue = self._bench.queue
        self._edits = LabelEdits(self.limits.root)
        self._samples = Samples(self._bench)
        self._closed = threading.Event()
        self._asking = threading.Lock()  # each question starts a trainer, so they take turns

    def close(self) -> None:
        """Stop the queue and any sample. Running jobs go on, and the next Toolbox on this root takes up the rest."""
        self._closed.set()
        self._bench.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def schemas(self) -> list[dict[str, Any]]:
        """Each tool's name, description and parameters, as function calling takes them."""
        return [
            {"name": name, "description": tool.description, "parameters": tool.parameters(self.limits.models)}
            for name, tool in TOOLS.items()
        ]

    def instructions(self) -> str:
        """What a system prompt should say, so that the model knows its limits before it meets them."""
        return (
            "Woodshed trains a music or picture model on the user's own files. Training can take hours, "
            "so inspect_data and plan_training come first. If an answer is still_working, repeat the call. "
            f"{self.limits.describe()}"
        )

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Result:
        """Run a tool. A mistake or a failure comes back as `{"is_error": True, "error", "argument"}`."""
        try:
            if name not in TOOLS:
                close = nearest_name(name, TOOLS)
                remedy = f"did you mean {close}?" if close else f"the tools are {', '.join(TOOLS)}."
                raise SettingsError(f"There is no tool {name[:80]!r}; {remedy}")
            checked = validated(TOOLS[name].arguments, _given(arguments))
            result = getattr(self, f"_{name}")(**checked.model_dump(exclude_none=True))
        except (WoodshedError, OSError) as error:
            argument = getattr(error, "argument", None)
            result = {"is_error": True, "error": str(error), "argument": "job_id" if argument == "run" else argument}
        result = worded(result, in_tools)
        # A file name that isn't Unicode would break the caller's encoder.
        return json.loads(json.dumps(result, ensure_ascii=False, default=str).encode("utf-8", "replace"))

    def _settings(self, data: str, model: str | None = None, **values: Any) -> Settings:
        limits = self.limits
        if model is None and limits.models:
            model = limits.models[0]
        sources = {"data": limits.source(data, "data"), "model": model and limits.model(model)}
        if "labels" in values:
            sources["labels"] = limits.source(values["labels"], "labels")
        codes_model = values.get("codes_model")
        if codes_model:
            sources["codes_model"] = limits.model(codes_model, "codes_model")
        settings = resolve_settings(values | sources, limits.hub_files)
        edits = None if "labels" in values else self._edits_for(settings)
        if edits:
            settings = settings.model_copy(update={"labels": edits})
        limits.check(settings)
        return settings

    def _edits_for(self, settings: Settings) -> Path | None:
        """The labels that were edited here or in the studio, unless the user keeps a folder of their own."""
        if not isinstance(settings, SongSettings) or (settings.labels and not self._edits.gave(settings.labels)):
            return None
        return self._edits.labels_for(settings.data)

    def _ask(self, command: str, values: dict[str, Any], answer: type[Answer]) -> Answer:
        given = self._settings(**values).model_dump(exclude_unset=True)
        with self._asking:
            return ask(command, given, answer, python=self._bench.python, env=self.limits.environment)

    def _inspect_data(self, offset: int, folders: bool, **values: Any) -> Result:
        page = slice(offset, offset + PAGE)
        if folders or "data" not in values:
            listed = self._folders(values.get("data"))
            return {"folder_count": len(listed), "folders": listed[page]}
        found = self._ask("inspect", values, Inspection)
        items = [item.model_dump(include=_ITEM_FIELDS, exclude_none=True) for item in found.items[page]]
        for item in items:
            item |= {name: _short(item[name], 160) for name in ("caption", "lyrics") if name in item}
        return {
            "item_count": len(found.items),
            "skipped_count": len(found.skipped),
            "warning_count": len(found.warnings),
            "total_seconds": round(sum(item.seconds or 0 for item in found.items), 1),
            "items": items,
            "skipped": [{"path": skipped.path, "reason": skipped.reason} for skipped in found.skipped[page]],
            "warnings": [_short(worded(warning, in_tools), 300) for warning in found.warnings[page]],
        }

    def _folders(self, data: str | None) -> list[Path]:
        """Those in `data`, or else the allowed ones and then those in them. No file is opened."""
        limits = self.limits
        if data:
            return limits.folders_in(limits.place(data, "data"))
        allowed = limits.readable[:-1]
        return [*allowed, *(inner for folder in allowed for inner in limits.folders_in(folder))]

    def _set_labels(self, data: str, labels: list[dict[str, Any]]) -> Result:
        source = Path(self.limits.source(data, "data"))
        folder = source.parent if source.is_file() else source
        if self.limits.root.is_relative_to(folder.resolve()):
            raise SettingsError(f"{folder} holds the output root, where labels are kept; give a folder in it.", "data")
        records = [self._label_record(folder, record) for record in labels]
        self._edits.save(source, records)
        return {"labelled": len({record["file"] for record in records})}

    def _label_record(self, folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its song may go by the path that inspect_data gave. A null is a label that was left out."""
        record = {name: value for name, value in given.items() if value is not None}
        name = record.get("file")
        if not isinstance(name, str) or "\0" in name:
            return record  # which the owner refuses
        if not (self.limits.may_read(folder / name) and name.lower().endswith(_SONGS)):
            raise SettingsError(f"{name[:200]} is not a song in {folder}; name one as inspect_data does.", "labels")
        if Path(name).is_relative_to(folder):
            record["file"] = Path(name).relative_to(folder).as_posix()
        return record

    def _plan_training(self, out: str | None = None, **values: Any) -> Result:
        root = self.limits.root
        where = out and check_output(root / self.limits.job_id(out, "out"), root)
        plan = self._ask("plan", {**values, "out": where}, Plan)
        figures = {
            name: round(value, 2) if isinstance(value, float) else value for name, value in plan.model_dump().items()
        }
        return figures | {
            "suggestions": [_short(worded(suggestion.message, in_tools), 300) for suggestion in plan.suggestions]
        }

    def _start_training(self, out: str, **values: Any) -> Result:
        job_id = self.limits.job_id(out, "out")
        self._queue.start(job_id, self._settings(**values))
        return self._started(job_id)

    def _started(self, job_id: str) -> Result:
        warning = detaching_warning()
        return self._job_summary(job_id) | ({"warnings": [warning]} if warning else {})

    def _job_status(self, job_id: str, wait_seconds: float, details: bool) -> Result:
        job_id = self.limits.job_id(job_id, "job_id")
        status = statuses.after_news(self._bench, job_id, wait_seconds, self._closed)
        return status if details else statuses.brief(job_id, status)

    def _pause_job(self, job_id: str, release: bool) -> Result:
        job_id = self.limits.job_id(job_id, "job_id")
        self._queue.pause(job_id, release)
        return self._job_summary(job_id)

    def _resume_job(self, job_id: str, **values: Any) -> Result:
        limits = self.limits
        changes = {name: value for name, value in values.items() if value is not None}
        if "data" in changes:
            changes["data"] = limits.source(changes["data"], "data")
        if "cache" in changes:  # it is written to, which a readable folder never is
            changes["cache"] = str(limits.root / limits.job_id(changes["cache"], "cache"))
        job_id = limits.job_id(job_id, "job_id")
        self._bench.resume(job_id, changes)
        return self._job_summary(job_id)

    def _stop_job(self, job_id: str, after_epoch: bool, force: bool) -> Result:
        job_id = self.limits.job_id(job_id, "job_id")
        self._queue.stop(job_id, after_epoch, force)
        return self._job_summary(job_id)

    def _extend_job(
        self,
        job_id: str,
        accept_changed_data: bool,
        more_steps: int | None = None,
        more_hours: float | None = None,
        out: str | None = None,
    ) -> Result:
        job_id, run, before = self._playable(job_id)
        job = self._queue.status(job_id)
        if job["state"] not in FINAL_STATES:
            raise SettingsError(f"The job {job_id} is {job['state']}; wait until it is done, or stop it.", "job_id")
        if job["state"] == "done" and not (more_steps or more_hours):
            lengths = setting("more_steps") + " or " + setting("more_hours")
            raise SettingsError(f"The job {job_id} is done; say how much longer with " + lengths + ".", "more_steps")
        changes: dict[str, Any] = {"hours": more_hours}
        if more_steps:
            changes["steps"] = job["global_step"] + more_steps
        if more_hours and more_hours == before.hours and job["state"] != "done":
            changes["hours"] = math.nextafter(more_hours, math.inf)  # or the trainer would count the hours it has had
        if accept_changed_data:
            changes["accept_changed_data"] = True
        new_id = self.limits.job_id(out, "out") if out else self._bench.unused_name(job_id)
        check_output(self.limits.root / new_id, self.limits.root)
        with _blamed_on(job_id):
            self.limits.check(before)
        changes["labels"] = self._edits_for(before)
        self._bench.continue_as_new(run, new_id, changes)
        return self._started(new_id)

    def _make_sample(self, job_id: str, **values: Any) -> Result:
        job_id, run, _ = self._playable(job_id)
        return self._samples.make(job_id, run, values)

    def _export_adapter(self, job_id: str, target: str, step: int | None = None) -> Result:
        job_id, run, _ = self._playable(job_id)
        choice = choose(run.path, step, "job_id")
        if choice is None or choice.step is None:
            raise nothing_kept(run, "job_id")
        export = Export(run, choice.step, target)
        title = f"Exporting {job_id}"
        task = self._bench.tasks.start(str(export.record), title, "short", partial(export.write, self._bench))
        exported: Exported = task.outcome()
        return {
            "path": export.out,
            "step": choice.step,
            "instructions": exported.instructions or [exported.message],
            "warnings": [choice.doubt] if choice.doubt else [],
        }

    def _playable(self, name: str) -> tuple[str, RunFolder, Settings]:
        """A job that has begun, and whose files and models are within the limits."""
        job_id = self.limits.job_id(name, "job_id")
        state = self._queue.status(job_id)["state"]
        run = RunFolder(self.limits.root / job_id)
        if not run.path.exists():
            raise SettingsError(f"The job {job_id} is {state}, and has not trained yet; see job_status.", "job_id")
        with _blamed_on(job_id):
            return job_id, run, self.limits.playable(run)

    def _list_jobs(self, offset: int) -> Result:
        found, warnings = self._queue.every()
        jobs = [statuses.summary(job_id, status) for job_id, status in found.items()]
        page = {"job_count": len(jobs), "jobs": jobs[offset : offset + PAGE]}
        return page | ({"warnings": warnings[:PAGE]} if warnings else {})

    def _job_summary(self, job_id: str) -> Result:
        return statuses.summary(job_id, self._queue.status(job_id))


def _given(arguments: Mapping[str, Any] | str | None) -> dict[str, Any]:
    """Some providers hand over the model's JSON unparsed, and models write null for what they leave out."""
    try:
        values = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, Mapping):
        raise SettingsError("The arguments must be one JSON object.")
    return {name: value for name, value in values.items() if value is not None}


@contextmanager
def _blamed_on(job_id: str) -> Iterator[None]:
    """A stored setting is no argument of the call, so its refusal names the job."""
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"The job {job_id} is outside this server's limits: " + str(error), "job_id") from None


def _short(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
