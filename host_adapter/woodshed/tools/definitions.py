"""The tools that a language model is offered. Their arguments are the settings' own declarations."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from woodshed_schemas.display.descriptions import COMMON, training_sections
from woodshed_schemas.settings import Checked

PAGE = 20  # entries in a list, so that a result stays short

# Never `optimizer`, which can name a class, nor a path that the limits don't check, nor how much hardware to take.
OFFERED = (COMMON - {"data", "out", "model", "labels", "cache", "devices"}) | {"max_hours", "estimate"}


def _name(description: str, **options: Any) -> Any:
    return Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$", description=description, **options)


class Sources(Checked):
    data: str = _name("A folder of songs or pictures, a dataset JSON or an m3u playlist, inside a readable folder.")
    model: str | None = _name("A short name or a model's folder. Default: acestep, or ddpm for pictures.", default=None)
    labels: str | None = _name(
        "A folder of label files that outrank the songs' own, inside a readable folder.", default=None
    )
    codes_model: str | None = _name("With a planner: the ACE-Step model that makes its codes.", default=None)


class Page(Checked):
    offset: int = Field(0, ge=0, description=f"How many entries to pass over; a result lists {PAGE} at most.")


class Destination(Checked):
    out: str = _name("A new folder's name, under the output root. It becomes the job_id.")


class Intended(Checked):
    out: str | None = _name("The name that start_training will be given, to check it and its disk.", default=None)


class JobId(Checked):
    job_id: str = _name("From start_training or list_jobs.")


class Moved(Checked):
    data: str | None = _name("Where the same data now lies, if it has moved.", default=None)
    cache: str | None = _name("A folder's name under the output root, for encoded items.", default=None)


class PauseJob(JobId):
    release: bool = Field(False, description="Also save, and give the memory back until resume_job.")


class StopJob(JobId):
    after_epoch: bool = Field(False, description="Finish the current pass over the data first.")
    force: bool = Field(False, description="End it at once, losing the work since the last checkpoint.")


def _with_settings(name: str, bases: tuple[type[BaseModel], ...], wanted: frozenset[str]) -> type[BaseModel]:
    """Each is optional and has no default here, because the default depends on the model."""
    fields: dict[str, Any] = {}
    for setting in (setting for section in training_sections().values() for setting in section):
        if setting.name in wanted:
            field = next(iter(setting.owners.values())).model_fields[setting.name]
            default = f" Default: {setting.default}." if setting.default else ""
            fields[setting.name] = (field.rebuild_annotation(), Field(None, description=setting.description + default))
    return create_model(name, __base__=bases, **fields)


class _Terse(GenerateJsonSchema):
    """No titles and no nulls: they cost tokens, and some providers reject them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])


@dataclass(frozen=True)
class Tool:
    description: str
    arguments: type[BaseModel]
    read_only: bool = False

    def parameters(self) -> dict[str, Any]:
        schema = self.arguments.model_json_schema(schema_generator=_Terse)
        return {key: value for key, value in schema.items() if key not in ("title", "description")}


TOOLS = {
    "inspect_data": Tool(
        "Show which files in a folder would be trained on, with their labels, and why any is skipped.",
        _with_settings("InspectData", (Page, Sources), frozenset({"trigger", "estimate", "skip", "min_seconds"})),
        read_only=True,
    ),
    "plan_training": Tool(
        "Estimate a run's seconds, memory, disk and download on this machine. Tell the user before a long one.",
        _with_settings("PlanTraining", (Intended, Sources), OFFERED),
        read_only=True,
    ),
    "start_training": Tool(
        "Start training, or queue it if the machine is busy, and return its job_id at once. Give steps or "
        "epochs, or neither for a length that suits the data. hours is a ceiling: a run that needs less ends sooner.",
        _with_settings("StartTraining", (Destination, Sources), OFFERED),
    ),
    "job_status": Tool(
        "A job's state, step and seconds left; once it is done, its verdict and files. States: queued, starting, "
        "running, paused, stopping, and the final done, stopped, failed, interrupted.",
        JobId,
        read_only=True,
    ),
    "pause_job": Tool("Freeze a job until resume_job. Nothing is lost.", PauseJob),
    "resume_job": Tool(
        "Wake a paused job, or carry on a stopped, failed or interrupted one from its last save. "
        "A job that is not paused may be given other memory, device, threads, cache or data.",
        _with_settings("ResumeJob", (Moved, JobId), frozenset({"memory", "device", "threads"})),
    ),
    "stop_job": Tool("Ask a job to save and end, or take it out of the queue. resume_job carries it on.", StopJob),
    "list_jobs": Tool("Every job under the output root, newest first.", Page, read_only=True),
}
