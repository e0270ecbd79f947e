"""The two models that a run reads: the planner, and the ACE-Step variant that turns songs into its codes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import read_json
from woodshed_schemas.models.planner import TOKENIZER
from woodshed_schemas.settings import PlannerSettings

from ...runtime.watch import Watch
from ..acestep import layout as acestep
from ..acestep import locating
from ..acestep.planner.locating import blaming, locate_planner
from ..acestep.planner.model import Planner, empty_planner
from ..acestep.planner.text import CODES, Vocabulary
from ..gathering import describe_sources


@dataclass(frozen=True)
class Layout:
    folder: Path  # the planner's
    codes: acestep.Layout
    download: int  # bytes that are still to come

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

    @property
    def sources_note(self) -> str:
        sources = self.codes.sources
        parts = {"planner": self.folder, "audio tokenizer": sources.transformer.path, "VAE": sources.vae.path}
        return describe_sources(parts)


def locate(settings: PlannerSettings, watch: Watch, *, weights: bool = True) -> Layout:
    """Both models, downloaded if need be. Without `weights`, only their configs and the planner's tokenizer."""
    folder, planner_bytes = locate_planner(settings.model, watch, weights=weights)
    with blaming("codes_model"):
        codes, codes_bytes = locating.locate(settings.codes_model, watch, weights=weights)
    return Layout(folder, codes, planner_bytes + codes_bytes)
