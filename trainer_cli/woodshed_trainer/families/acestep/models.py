"""The models that a run reads: the transformer with its parts, and any planner of its previews."""

from pathlib import Path
from typing import NamedTuple

from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.settings import AceStepSettings

from ...runtime.watch import Watch
from ...storage.locating import Located
from ..assignment import Assignment
from .layout import Layout
from .locating import locate
from .planner.locating import locate_planner


class Models(NamedTuple):
    transformer: Layout
    planner: Path | None = None


AceStepAssignment = Assignment[AceStepSettings, Models]


def locate_models(settings: AceStepSettings, watch: Watch, *, weights: bool, parts: Parts | None) -> Located[Models]:
    found = locate(settings.model, watch, weights=weights, parts=parts)
    if settings.preview_planner is None or settings.preview_every == 0:
        return Located(Models(found.layout), found.download, found.sources, found.parts)
    planner = locate_planner(settings.preview_planner, watch, weights=weights, argument="preview_planner")
    return Located(Models(found.layout, planner.layout), found.download + planner.download, found.sources, found.parts)
