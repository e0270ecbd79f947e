"""The planner's part of a request for a sample."""

import os
from pathlib import Path

from ..errors import SettingsError
from ..messages import setting
from ..models.planner import planner_name
from ..protocol.requests import SampleRequest
from ..settings import PlannerSettings
from .kept_steps import run_around

_PLANNER_FAMILY = "acestep_planner"
_OPTIONS = (
    "planner",
    "planner_adapter",
    "planner_strength",
    "planner_temperature",
    "planner_guidance",
    "codes_strength",
)


def _trained_planner(adapter: Path | None) -> PlannerSettings | None:
    """The settings of the run that `adapter` lies in, if that is a planner's."""
    run = run_around(adapter) if adapter else None
    trained = run.read_settings() if run else None
    return trained if isinstance(trained, PlannerSettings) else None


def trained_codes_model(adapter: Path | None) -> str | None:
    """The variant that made the codes for a planner's run. It is on this computer, so it is the one to render them."""
    trained = _trained_planner(adapter)
    if trained is None or (os.path.isabs(trained.codes_model) and not os.path.exists(trained.codes_model)):
        return None
    return trained.codes_model


def with_planner(request: SampleRequest) -> SampleRequest:
    """The request, with its planner checked. An adapter that lies in a planner's run says which planner it needs."""
    if request.codes_model and request.family != _PLANNER_FAMILY:
        raise SettingsError(
            f"{request.model} renders a plan itself; leave " + setting("codes_model") + " out.", "codes_model"
        )
    asked = [name for name in _OPTIONS if getattr(request, name) != SampleRequest.model_fields[name].default]
    if request.cover and asked == ["codes_strength"]:
        return request
    if not asked or (request.family == _PLANNER_FAMILY and not request.planner):
        return request
    if request.family not in ("acestep", _PLANNER_FAMILY):
        raise SettingsError(
            f"Only ACE-Step has a planner, and {request.model} is not it; leave {asked[0]} out.", asked[0]
        )
    planner = request.planner
    if not planner and (trained := _trained_planner(request.planner_adapter)):
        planner = trained.model
    if not planner:
        raise SettingsError(
            f"{asked[0]} needs a planner; name one with " + setting("planner") + ", such as acestep-planner.", "planner"
        )
    return request.model_copy(update={"planner": planner_name(planner, "planner")})
