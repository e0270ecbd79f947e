"""ACE-Step's planner as a family."""

from pathlib import Path

from woodshed_schemas.models.planner import TOKENIZER
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.settings import PlannerSettings

from ...runtime.hardware import CPU, META
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ...storage.fingerprint import fingerprint as digest_of
from ..acestep.codes import SongCodes, codes_digest, fetch_code_weights
from ..acestep.planner.locating import blaming, locate_planner
from ..acestep.planner.model import load_planner
from ..base import Family
from ..exporting import Export
from ..song_settings import starting_adapter
from ..trainee import restore_trainable
from . import export, sample
from .choices import adapter_recipe
from .doctor_hooks import PlannerHooks
from .estimates import PlannerAssignment, PlannerCosts, song_codes
from .layout import locate
from .trainee import AceStepPlanner, adapted


def fingerprint(assignment: PlannerAssignment, watch: Watch) -> str:
    layout = assignment.layout
    settings = assignment.settings
    load_planner(layout.folder, META)
    with blaming("codes_model"):
        fetch_code_weights(settings.codes_model, layout.codes, watch)
    encodings = song_codes(layout, settings, assignment.hardware, Cache(settings.cache, watch)).encodings
    files = [layout.folder / "config.json", layout.folder / TOKENIZER, *weight_files(layout.folder)]
    return digest_of(files, watch, settings.cache) + encodings.digests.vae + codes_digest(encodings)


def encode(assignment: PlannerAssignment, cache: Cache) -> SongCodes:
    settings = assignment.settings
    start = starting_adapter(settings)
    if start:  # one that does not fit is refused before the hours of encoding
        adapted(assignment.layout.folder, settings, CPU, start)
    codes = song_codes(assignment.layout, settings, assignment.hardware, cache)
    with blaming("codes_model"):
        codes.fill(assignment.items)
    return codes


def export_checkpoint(source: Export[PlannerSettings], folder: Path, step: int) -> None:
    if source.without_base:
        adapters = source.checkpoint_adapters(adapter_recipe(source.settings).scale, str)
        export.write_adapter(folder, adapters, source.settings, step)
        return
    loaded = adapted(locate_planner(source.settings.model, source.watch).layout, source.settings, CPU, None)
    restore_trainable(loaded.model, source.source)
    export.write_adapter(folder, loaded.adapters, source.settings, step)


FAMILY = Family(
    locate=locate,
    costs=PlannerCosts,
    fingerprint=fingerprint,
    encode=encode,
    load=AceStepPlanner,
    sample=sample.sample,
    export_checkpoint=export_checkpoint,
    converters={"acestep": export.for_app, "comfyui": export.for_comfyui},
    blend=export.blend,
    doctor=PlannerHooks,
)
