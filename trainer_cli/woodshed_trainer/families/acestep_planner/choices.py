"""What the settings come to for this model: the layers to adapt, and how."""

from woodshed_schemas.settings import PlannerSettings

from ...adapters import Layer, Recipe, choose
from ..acestep.planner.adapter_file import planner_layers
from ..acestep.planner.model import Planner


def adapted_layers(model: Planner, settings: PlannerSettings) -> dict[str, Layer]:
    return choose(planner_layers(model), settings.include, settings.exclude)


def adapter_recipe(settings: PlannerSettings) -> Recipe:
    return Recipe(settings.adapter, settings.rank, settings.effective_alpha, settings.dropout)
