"""The two models that a run reads: the planner, and the ACE-Step variant that turns songs into its codes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import read_json
from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.models.planner import TOKENIZER
from woodshed_schemas.settings import PlannerSettings

from ...runtime.watch import Watch
from ...storage.locating import Located
from ..acestep import layout as acestep
from ..acestep import locating
from ..acestep.planner.locating import blaming, locate_planner
from ..acestep.planner.model import Planner, empty_planner
from ..acestep.planner.text import CODES, Vocabulary
from ..part_search import NO_PARTS, describe_sources


@dataclass(frozen=True)
class Layout:
    folder: Path  # the planner's
    codes: acestep.Layout

    @cached_property
    def config(self) -> acestep.Config:
        return read_json(self.folder / "config.json")

    @cached_property
    def empty(self) -> Planner:
        """With no weights, for its dimensions."""
        return empty_planner(self.config)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary = Vocabulary.read(self.folder)
        if vocabulary.first_code + CODES > len(self.empty.head):
            problem = f"{self.folder / TOKENIZER} has more tokens than the planner beside it"
            raise SettingsError(f"{problem}; download the planner again.", "model")
        return vocabulary


def locate(
    settings: PlannerSettings, watch: Watch, *, weights: bool, parts: Parts | None = NO_PARTS
) -> Located[Layout]:
    """Both models. Without `weights`, only their configs and the planner's tokenizer are downloaded."""
    planner = locate_planner(settings.model, watch, weights=weights)
    with blaming("codes_model"):
        codes = locating.locate(settings.codes_model, watch, weights=weights, parts=parts)
    sources = codes.layout.sources
    places = {"planner": planner.layout, "audio tokenizer": sources.transformer.path, "VAE": sources.vae.path}
    layout = Layout(planner.layout, codes.layout)
    return Located(layout, planner.download + codes.download, describe_sources(places), codes.parts)
