"""The tools for function calling: their JSON Schemas, and a dispatcher that keeps to the host's limits."""

import json
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from woodshed_schemas.display.wordings import in_tools
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.messages import worded
from woodshed_schemas.protocol.items import Inspection
from woodshed_schemas.protocol.requests import Plan
from woodshed_schemas.runs.resolve import check_output, resolve_settings
from woodshed_schemas.runs.run_warnings import abridged
from woodshed_schemas.settings import Settings, validated

from ..jobs.apart import detaching_warning
from ..jobs.commands import Answer, Place, ask, hub_files
from ..jobs.limits import Limits
from ..jobs.queue import JobQueue
from .definitions import PAGE, TOOLS

Result = dict[str, Any]

_ITEM_FIELDS = {"path", "seconds", "width", "height", "caption", "lyrics", "bpm", "keyscale", "version_of", "use"}
_JOB_FIELDS = ("state", "global_step", "total_steps", "seconds_left", "queue_position", "verdict")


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
        self._limits = Limits(output_root, allow, models)
        self._python = os.fspath(python) if python else None
        self._queue = JobQueue(self._limits, max_jobs, self._python)
        self._asking = threading.Lock()  # each question starts a trainer, so they take turns

    def close(self) -> None:
        """Stop moving the queue. Running jobs go on, and the next Toolbox on this root takes up the rest."""
        self._queue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def schemas(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "description": tool.description, "parameters": tool.parameters()}
            for name, tool in TOOLS.items()
        ]

    def instructions(self) -> str:
        """What a system prompt should say, so that the model knows its limits before it meets them."""
        return (
            "Woodshed trains a music or picture model on the user's own files. Training can take hours, "
            f"so inspect_data and plan_training come first. {self._limits.describe()}"
        )

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Result:
        """Run a tool. A mistake or a failure comes back as `{"is_error": True, "error", "argument"}`."""
        try:
            if name not in TOOLS:
                raise SettingsError(f"There is no tool {name[:80]!r}; the tools are {', '.join(TOOLS)}.")
            checked = validated(TOOLS[name].arguments, _given(arguments))
            result = getattr(self, f"_{name}")(**checked.model_dump(exclude_none=True))
        except (WoodshedError, OSError) as error:
            argument = getattr(error, "argument", None)
            result = {"is_error": True, "error": str(error), "argument": "job_id" if argument == "run" else argument}
        result = worded(result, in_tools)
        # A file name that isn't Unicode would break the caller's encoder.
        return json.loads(json.dumps(result, ensure_ascii=False, default=str).encode("utf-8", "replace"))

    def _settings(self, data: str, model: str | None = None, **values: Any) -> Settings:
        limits = self._limits
        if model is None and limits.models:
            model = limits.models[0]
        sources = {"data": limits.source(data, "data"), "model": model and limits.model(model)}
        if "labels" in values:
            sources["labels"] = limits.source(values["labels"], "labels")
        codes_model = values.get("codes_model")
        if codes_model:
            sources["codes_model"] = limits.model(codes_model, "codes_model")
        settings = resolve_settings(values | sources, hub_files)
        limits.check(settings)
        return settings

    def _ask(self, command: str, values: dict[str, Any], answer: type[Answer]) -> Answer:
        given = self._settings(**values).model_dump(exclude_unset=True)
        with self._asking:
            return ask(command, given, answer, python=self._python, env=self._limits.environment)

    def _inspect_data(self, offset: int, **values: Any) -> Result:
        found = self._ask("inspect", values, Inspection)
        page = slice(offset, offset + PAGE)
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

    def _plan_training(self, out: str | None = None, **values: Any) -> Result:
        root = self._limits.root
        where = out and check_output(root / self._limits.job_id(out, "out"), root)
        plan = self._ask("plan", {**values, "out": where}, Plan)
        figures = {name: round(value, 2) if isinstance(value, float) else value for name, value in plan}
        return figures | {
            "suggestions": [_short(worded(suggestion.message, in_tools), 300) for suggestion in plan.suggestions]
        }

    def _start_training(self, out: str, **values: Any) -> Result:
        job_id = self._limits.job_id(out, "out")
        self._queue.start(job_id, self._settings(**values))
        warning = detaching_warning()
        return self._job_summary(job_id) | ({"warnings": [warning]} if warning else {})

    def _job_status(self, job_id: str) -> Result:
        status = self._queue.status(self._limits.job_id(job_id, "job_id"))
        return status | {"warnings": abridged(status["warnings"], PAGE)}

    def _pause_job(self, job_id: str, release: bool) -> Result:
        self._queue.pause(job_id := self._limits.job_id(job_id, "job_id"), release)
        return self._job_summary(job_id)

    def _resume_job(self, job_id: str, **values: Any) -> Result:
        limits = self._limits
        changes = {name: value for name, value in values.items() if value is not None}
        if "data" in changes:
            changes["data"] = limits.source(changes["data"], "data")
        if "cache" in changes:  # it is written to, which a readable folder never is
            changes["cache"] = str(limits.root / limits.job_id(changes["cache"], "cache"))
        self._queue.resume(job_id := limits.job_id(job_id, "job_id"), changes)
        return self._job_summary(job_id)

    def _stop_job(self, job_id: str, after_epoch: bool, force: bool) -> Result:
        self._queue.stop(job_id := self._limits.job_id(job_id, "job_id"), after_epoch, force)
        return self._job_summary(job_id)

    def _list_jobs(self, offset: int) -> Result:
        found, warnings = self._queue.every()
        jobs = [_summary(job_id, status) for job_id, status in found.items()]
        page = {"job_count": len(jobs), "jobs": jobs[offset : offset + PAGE]}
        return page | ({"warnings": warnings[:PAGE]} if warnings else {})

    def _job_summary(self, job_id: str) -> Result:
        return _summary(job_id, self._queue.status(job_id))


def _given(arguments: Mapping[str, Any] | str | None) -> dict[str, Any]:
    """Some providers hand over the model's JSON unparsed, and models write null for what they leave out."""
    try:
        values = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, Mapping):
        raise SettingsError("The arguments must be one JSON object.")
    return {name: value for name, value in values.items() if value is not None}


def _summary(job_id: str, status: Result) -> Result:
    return {"job_id": job_id} | {name: status[name] for name in _JOB_FIELDS if status.get(name) is not None}


def _short(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
