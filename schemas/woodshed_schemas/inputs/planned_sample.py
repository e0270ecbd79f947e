"""The planner's part of a request for a sample."""

from ..errors import SettingsError
from ..requests import SampleRequest
from ..settings.planner_files import planner_name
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


def with_planner(request: SampleRequest) -> SampleRequest:
    """The request, with its planner checked. An adapter that lies in a planner's run says which planner it needs."""
    asked = [name for name in _OPTIONS if getattr(request, name) != SampleRequest.model_fields[name].default]
    if not asked or (request.family == _PLANNER_FAMILY and not request.planner):
        return request
    if request.family not in ("acestep", _PLANNER_FAMILY):
        raise SettingsError(
            f"Only ACE-Step has a planner, and {request.model} is not it; leave {asked[0]} out.", asked[0]
        )
    planner = request.planner
    if not planner and request.planner_adapter and (run := run_around(request.planner_adapter)):
        trained = run.read_settings()
        planner = trained.model if trained.family == _PLANNER_FAMILY else None
    if not planner:
        raise SettingsError(f"{asked[0]} needs a planner; name one with planner, such as acestep-planner.", "planner")
    return request.model_copy(update={"planner": planner_name(planner, "planner")})
