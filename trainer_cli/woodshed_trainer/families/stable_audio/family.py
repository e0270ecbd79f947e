"""Stable Audio 3 as a family."""

from pathlib import Path

from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.models.stable_audio import BASES, DIFFUSERS_PARTS
from woodshed_schemas.settings import StableAudioSettings
from woodshed_schemas.settings.stable_audio import refuse_distilled

from ...runtime.hardware import CPU
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ...storage.fingerprint import fingerprint as digest_of
from ...storage.locating import Located
from ..base import Family
from ..exporting import Export
from ..song_settings import adapter_recipe, starting_adapter
from ..trainee import restore_trainable
from . import export, keys
from .adapter_file import read_adapter
from .doctor_hooks import StableAudioHooks
from .encoding import Encodings
from .estimates import StableAudioAssignment, StableAudioCosts
from .layout import Layout
from .locating import locate
from .sample import sample
from .trainee import StableAudio, adapted


def locate_model(settings: StableAudioSettings, watch: Watch, *, weights: bool, parts: Parts | None) -> Located[Layout]:
    found = locate(settings.model, watch, weights=weights, bases=adapter_recipe(settings).needs_bases, parts=parts)
    refuse_distilled(settings.model, found.layout.folder)
    start = starting_adapter(settings)
    if start and not weights:  # so that a damaged one is refused before the download
        read_adapter(start, "init_adapter")
    return found


def fingerprint(assignment: StableAudioAssignment, watch: Watch) -> str:
    layout = assignment.layout
    files = list(dict.fromkeys(file for part in DIFFUSERS_PARTS for file in layout.files(part)))
    if adapter_recipe(assignment.settings).needs_bases and (layout.folder / BASES).is_file():
        files.append(layout.folder / BASES)
    return digest_of(files, watch, assignment.settings.cache)


def encode(assignment: StableAudioAssignment, cache: Cache) -> Encodings:
    encodings = Encodings(assignment.layout, assignment.settings, assignment.hardware, cache)
    encodings.encode(assignment.items)
    return encodings


def export_checkpoint(source: Export[StableAudioSettings], folder: Path, step: int) -> None:
    settings = source.settings
    recipe = adapter_recipe(settings)
    if source.without_base and not recipe.needs_bases:
        adapters = source.checkpoint_adapters(recipe.scale, lambda name: keys.layer_name(keys.network_key(name)))
        export.write_adapters(folder, adapters, [], settings, step)
        return
    layout = locate_model(settings, source.watch, weights=True, parts=source.parts).layout
    loaded = adapted(layout, settings, CPU, Cache(settings.cache, source.watch), None)
    restore_trainable(loaded.model, source.source)
    export.write_folder(folder, loaded, settings, step)


FAMILY = Family(
    locate=locate_model,
    costs=StableAudioCosts,
    fingerprint=fingerprint,
    encode=encode,
    load=StableAudio,
    sample=sample,
    export_checkpoint=export_checkpoint,
    converters={"stable-audio": export.for_official, "comfyui": export.for_comfyui},
    blend=export.blend,
    doctor=StableAudioHooks,
)
