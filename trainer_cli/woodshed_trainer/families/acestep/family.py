"""ACE-Step 1.5 as a family."""

from pathlib import Path

from woodshed_schemas.settings import AceStepSettings

from ...runtime.hardware import CPU
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..base import Family
from ..exporting import Export
from ..song_settings import adapter_recipe, starting_adapter
from ..trainee import restore_trainable
from . import export, sample
from .codes import fetch_code_weights
from .conditioning import warn_of_cuts
from .doctor_hooks import AceStepHooks
from .encoding import Digests
from .estimates import AceStepCosts
from .hints import SongHints
from .keys import to_official
from .load import check_weights
from .locating import locate
from .models import AceStepAssignment, locate_models
from .planner.preview import plan_preview
from .previews import preview_window
from .trainee import AceStep, Encoded, adapted


def fingerprint(assignment: AceStepAssignment, watch: Watch) -> str:
    layout, planner = assignment.layout
    settings = assignment.settings
    check_weights(layout)
    if settings.hint_prob or planner:
        fetch_code_weights(settings.model, layout, watch)
    return Digests.of(layout, watch, settings.cache).together


def encode(assignment: AceStepAssignment, cache: Cache) -> Encoded:
    estimates = AceStepCosts(assignment)
    layout = estimates.transformer
    settings = assignment.settings
    texts = estimates.texts()
    warn_of_cuts(texts, layout, cache.watch)
    encodings = estimates.encodings(cache)
    start = starting_adapter(settings)
    if start:  # so that one which does not fit is refused before the encoding
        adapted(layout, settings, CPU, cache.watch, start)
    planned = None
    if estimates.planner:
        song = estimates.previewed_song()
        clip = preview_window(song, layout, settings)
        planned = plan_preview(estimates.planner, song, clip, settings.preview_seed, encodings)
    encodings.fill_conditions(texts)
    encodings.fill_latents(assignment.items)
    hints = SongHints(encodings)
    if settings.hint_prob:
        hints.fill(assignment.items)
    return Encoded(encodings, hints, planned)


def encode_items(assignment: AceStepAssignment, cache: Cache) -> None:
    AceStepCosts(assignment).encodings(cache).fill_latents(assignment.items)


def export_checkpoint(source: Export[AceStepSettings], folder: Path, step: int) -> None:
    recipe = adapter_recipe(source.settings)
    if source.without_base and not recipe.needs_bases:
        export.write_adapter(folder, source.checkpoint_adapters(recipe.scale, to_official), source.settings, None, step)
        return
    layout = locate(source.settings.model, source.watch, parts=source.parts).layout
    loaded = adapted(layout, source.settings, CPU, source.watch, None)
    restore_trainable(loaded.model, source.source)
    export.write_adapter(folder, loaded.adapters, source.settings, layout, step)


FAMILY = Family(
    locate=locate_models,
    costs=AceStepCosts,
    fingerprint=fingerprint,
    encode=encode,
    encode_items=encode_items,
    load=AceStep,
    sample=sample.sample,
    export_checkpoint=export_checkpoint,
    converters={"acestep": export.for_app, "comfyui": export.for_comfyui, "diffusers": export.for_diffusers},
    blend=export.blend,
    doctor=AceStepHooks,
)
