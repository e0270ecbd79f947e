"""The tools as a language model is told of them. It reads this on every turn, so only what it needs is listed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from woodshed_schemas.settings import FAMILIES

from . import arguments

PAGE = 20  # entries in a list, so that a result stays short

_SHOWN = ("type", "enum", "minimum", "exclusiveMinimum", "maximum")
_JSON_TYPES: dict[object, str | list[str]] = {
    str: "string",
    int: "integer",
    float: "number",
    list: "array",
    str | None: ["string", "null"],
    float | None: ["number", "null"],
}
_TEXT = {"type": "string"}
_ITEMS = {
    "skip": _TEXT,
    "labels": {
        "type": "object",
        "properties": {"file": _TEXT, "caption": _TEXT, "lyrics": _TEXT},
        "required": ["file"],
    },
}


class _WithoutNulls(GenerateJsonSchema):
    """They cost tokens, and some providers reject them."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])


@dataclass(frozen=True)
class Tool:
    description: str
    arguments: type[BaseModel]
    listed: Mapping[str, str]  # the arguments that are shown, with what to say of each; the rest are accepted too
    answer: Mapping[str, object]  # its main fields
    read_only: bool = False

    def parameters(self, models: Sequence[str] | None) -> dict[str, Any]:
        """`models` are all that the host permits, if it has a list."""
        whole = self.arguments.model_json_schema(schema_generator=_WithoutNulls)
        properties = {}
        for name, description in self.listed.items():
            shown = {key: value for key, value in whole["properties"][name].items() if key in _SHOWN}
            shown["description"] = description
            if name in _ITEMS:
                shown["items"] = _ITEMS[name]
            if name == "model":
                shown |= _model_choice(models)
            properties[name] = shown
        schema: dict[str, Any] = {"type": "object", "properties": properties}
        if "required" in whole:
            schema["required"] = whole["required"]
        if properties.keys() == whole["properties"].keys():
            schema["additionalProperties"] = False
        return schema

    def output_schema(self) -> dict[str, Any]:
        """Nothing is required, since any slow call may answer `still_working` instead."""
        fields = {name: {"type": _JSON_TYPES[kind]} for name, kind in self.answer.items()}
        return {"type": "object", "properties": fields}


def _model_choice(models: Sequence[str] | None) -> dict[str, Any]:
    if models:
        return {"enum": list(models), "description": "Default: the first."}
    usual = ", ".join(next(iter(kind.short_names)) for kind in FAMILIES.values())
    return {"description": f"{usual} or a folder. Default: by the data."}


_JOB = {"job_id": "From start_training."}
_STATE = {"job_id": str, "state": str}
_RUN = {
    "data": "A folder of songs or pictures.",
    "model": "",
    "hours": "The most time to spend. A run that needs less ends sooner.",
    "steps": "Default: a length that suits the data.",
}

TOOLS = {
    "inspect_data": Tool(
        "Use first, to see a folder's songs or pictures, their labels and problems. "
        "With no data, lists the folders that you may use.",
        arguments.InspectData,
        {"data": "A folder.", "folders": "Only list its subfolders.", "offset": f"For the next {PAGE}."},
        {"item_count": int, "items": list, "warnings": list, "folders": list},
        read_only=True,
    ),
    "set_labels": Tool(
        "Caption or correct songs before training. Later calls use the labels; the user's files stay untouched.",
        arguments.SetLabels,
        {
            "data": "The folder.",
            "labels": "A record for each song. It may also give genre, bpm, keyscale, timesignature, language, "
            "instrumental and use (yes or no). Empty text undoes an edit.",
        },
        {"labelled": int},
    ),
    "plan_training": Tool(
        "Estimate time, memory and download, to tell the user before training. Takes start_training's arguments.",
        arguments.PlanTraining,
        _RUN,
        {"seconds": float, "steps": int, "download_bytes": int},
        read_only=True,
    ),
    "start_training": Tool(
        "Start or queue a job, and return at once. Also takes settings such as epochs and seed.",
        arguments.StartTraining,
        {
            **_RUN,
            "out": "A new name: the job_id.",
            "trigger": "A word, added to every caption, that calls up the style.",
            "preview_prompt": "The previews' caption.",
            "lr": "Learning rate. The default suits.",
            "rank": "The adapter's size. The default suits.",
            "skip": "Files to leave out, as in .gitignore.",
        },
        _STATE,
    ),
    "job_status": Tool(
        "A job's progress, verdict, warnings and previews. Final states: done, stopped, failed, interrupted.",
        arguments.JobStatus,
        {**_JOB, "wait_seconds": "Wait this long for a change, instead of polling.", "details": "Every field."},
        {
            "state": str,
            "progress": float,
            "seconds_left": float | None,
            "verdict": str | None,
            "warnings": list,
            "previews": list,
        },
        read_only=True,
    ),
    "pause_job": Tool(
        "Freeze a job until resume_job.",
        arguments.PauseJob,
        {**_JOB, "release": "Also free its memory, as for a sample."},
        _STATE,
    ),
    "resume_job": Tool(
        "Carry on a paused, stopped, failed or interrupted job.",
        arguments.ResumeJob,
        {**_JOB, "memory": "A new limit, in GiB."},
        _STATE,
    ),
    "stop_job": Tool(
        "Save and end a job, or unqueue it.",
        arguments.StopJob,
        {**_JOB, "after_epoch": "Finish this pass first.", "force": "At once, losing unsaved work."},
        _STATE,
    ),
    "extend_job": Tool(
        "Train an ended job further, as a new job_id. The old one stays.",
        arguments.ExtendJob,
        {
            **_JOB,
            "more_steps": "Beyond those done.",
            "more_hours": "The most time to spend.",
            "accept_changed_data": "Take songs that have changed.",
        },
        _STATE,
    ),
    "make_sample": Tool(
        "Let the user hear a job's result, or see it. Waits its turn behind training.",
        arguments.MakeSample,
        {
            **_JOB,
            "prompt": "A caption for the sound. The trigger is added.",
            "lyrics": "Default: instrumental.",
            "seconds": "Default: 30.",
            "step": "Of kept_steps. Default: the best.",
            "strength": "Default: 1; 0 is the base model.",
            "seed": "For another take.",
            "fast": "On the few-step model, which may be a download.",
        },
        {"path": str, "message": str},
    ),
    "export_adapter": Tool(
        "Hand over the result: writes the file for the user's program, and says where to put it and what to set.",
        arguments.ExportAdapter,
        {**_JOB, "target": "That program.", "step": "Default: the best."},
        {"path": str, "instructions": list},
    ),
    "list_jobs": Tool(
        "Find earlier jobs, newest first.",
        arguments.Page,
        {"offset": f"For the next {PAGE}."},
        {"job_count": int, "jobs": list},
        read_only=True,
    ),
}
