"""`woodshed sample` with a planner as the model. A planner makes no sound, so an ACE-Step variant renders its plan."""

from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.planner import codes_model_beside
from woodshed_schemas.protocol.requests import SampleRequest, Written

from ..acestep import sample as acestep
from ..rig import Rig


def sample(request: SampleRequest, rig: Rig) -> Written:
    if request.planner or request.planner_adapter:
        remedy = "give it as planner, and as model the variant that renders its plan"
        raise SettingsError(f"{request.model} is a planner; {remedy}.", "model")
    planned = {
        "family": "acestep",
        "model": request.codes_model or codes_model_beside(Path(request.model)),
        "adapter": None,
        "planner": request.model,
        "planner_adapter": request.adapter,
        "planner_strength": request.strength,
    }
    return acestep.sample(request.model_copy(update=planned), rig)
