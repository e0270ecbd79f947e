"""Checking what `evaluate` is asked for, without loading a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SettingsError
from ..messages import setting
from ..protocol.evaluation import EvaluateRequest
from ..settings import Settings, validated
from ..settings.changes import Change, settings_with
from .entrants import Entrant, entrants_of, shared_model
from .resolve import HubFiles, resolve_settings

_OF_ONE_FOLDER = ("labels", "skip")
# These say how a run started or what its captions say, and are no part of a test.
_NOT_INHERITED = ("init_adapter", "trigger", "kept_rules", "family")


@dataclass(frozen=True)
class ToEvaluate:
    request: EvaluateRequest
    entrants: list[Entrant]
    settings: Settings  # of a run that would hold nothing out, and whose probes are the test


def resolve_evaluate(values: Mapping[str, Any], hub_files: HubFiles) -> ToEvaluate:
    request = validated(EvaluateRequest, {name: value for name, value in values.items() if value is not None})
    given = dict(request.model_extra or {})
    for name in ("out", "holdout", "resume_from", "init_adapter"):
        if name in given:
            raise SettingsError("evaluate trains nothing; leave " + setting(name) + " out.", name)
    entrants = entrants_of(request.adapters, "adapters")
    given["model"] = shared_model(entrants, given.get("model"), hub_files)
    runs = [entrant.choice.run.read_settings() for entrant in entrants if entrant.choice]
    # Rounding to int8 moves a loss by more than two adapters may differ.
    usual = {"precision": "mixed", "holdout": 0, "preview_every": 0, "data": request.data}
    return ToEvaluate(request, entrants, resolve_settings(_agreed(runs, request) | usual | given, hub_files))


def _agreed(runs: Sequence[Settings], request: EvaluateRequest) -> dict[str, Any]:
    """How all the runs read and measured their data. Their encodings then serve, and their reports agree with this."""
    if not runs:
        return {}
    kind = type(runs[0])
    names = settings_with(kind, Change.LABELS, Change.SELECTION, Change.MEASUREMENTS)
    names += [name for name in ("cache", "codes_model") if name in kind.model_fields]
    if any(run.data != request.data for run in runs):
        names = [name for name in names if name not in _OF_ONE_FOLDER]
    shapes = settings_with(kind, Change.FIXED) if kind.medium == "pictures" else []
    agreed = {}
    for name in (*names, *shapes):
        value = getattr(runs[0], name)
        if all(getattr(run, name) == value for run in runs):
            agreed[name] = value
        elif name in shapes:
            problem = "These runs differ in " + setting(name) + ", so their losses can't be compared"
            raise SettingsError(problem + "; evaluate each alone.", "adapters")
    return {name: value for name, value in agreed.items() if name not in _NOT_INHERITED}
