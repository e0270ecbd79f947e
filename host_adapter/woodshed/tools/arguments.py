"""What each tool accepts. A setting keeps its own declaration, so a tool has the bounds of every other way in."""

from typing import Any

from pydantic import BaseModel, Field, create_model

from woodshed_schemas.display.descriptions import COMMON
from woodshed_schemas.display.flags import fields_of
from woodshed_schemas.protocol.requests import ExportRequest, SampleRequest
from woodshed_schemas.settings import FAMILIES, Checked

# Never `optimizer`, which can name a class, nor a path that the limits don't check, nor how much hardware to take.
_TRAINING = (COMMON - {"data", "out", "model", "labels", "cache", "devices"}) | {"max_hours", "estimate"}
_SCANNING = {"trigger", "estimate", "skip", "min_seconds"}
# None of these names a file or a model.
_PLAYING = {
    "prompt", "lyrics", "seconds", "step", "strength", "seed", "add_trigger", "bpm", "keyscale", "timesignature",
    "language", "steps", "guidance", "shift", "fast",
}  # fmt: skip
_MOST_RECORDS = 1000


def _name(**options: Any) -> Any:
    return Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$", **options)


def _with_settings(
    name: str, bases: tuple[type[BaseModel], ...], owners: list[type[BaseModel]], wanted: set[str] | frozenset[str]
) -> type[BaseModel]:
    """None has a default here, because the default depends on the model."""
    fields: dict[str, Any] = {}
    for setting, field in fields_of(owners).items():
        if setting in wanted:
            fields[setting] = (field.rebuild_annotation(), ... if field.is_required() else None)
    return create_model(name, __base__=bases, **fields)


class _Sources(Checked):
    model: str | None = _name(default=None)
    labels: str | None = _name(default=None)
    codes_model: str | None = _name(default=None)


class Page(Checked):
    offset: int = Field(0, ge=0)


class _Inspected(_Sources, Page):
    data: str | None = _name(default=None)
    folders: bool = False


class _Planned(_Sources):
    data: str = _name()
    out: str | None = _name(default=None)


class _Started(_Sources):
    data: str = _name()
    out: str = _name()


class _Job(Checked):
    job_id: str = _name()


class _Moved(_Job):
    data: str | None = _name(default=None)
    cache: str | None = _name(default=None)


class JobStatus(_Job):
    wait_seconds: float = Field(0, ge=0)
    details: bool = False


class PauseJob(_Job):
    release: bool = False


class StopJob(_Job):
    after_epoch: bool = False
    force: bool = False


class ExtendJob(_Job):
    more_steps: int | None = Field(None, ge=1, le=10**8)
    more_hours: float | None = Field(None, gt=0, le=10**3)
    out: str | None = _name(default=None)
    accept_changed_data: bool = False


class SetLabels(Checked):
    data: str = _name()
    labels: list[dict[str, Any]] = Field(min_length=1, max_length=_MOST_RECORDS)


_JOBS: list[type[BaseModel]] = list(FAMILIES.values())
InspectData = _with_settings("InspectData", (_Inspected,), _JOBS, _SCANNING)
PlanTraining = _with_settings("PlanTraining", (_Planned,), _JOBS, _TRAINING)
StartTraining = _with_settings("StartTraining", (_Started,), _JOBS, _TRAINING)
ResumeJob = _with_settings("ResumeJob", (_Moved,), _JOBS, {"memory", "device", "threads"})
MakeSample = _with_settings("MakeSample", (_Job,), [SampleRequest], _PLAYING)
ExportAdapter = _with_settings("ExportAdapter", (_Job,), [ExportRequest], {"target", "step"})
