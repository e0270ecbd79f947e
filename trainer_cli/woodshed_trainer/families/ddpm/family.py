"""Unconditional picture models as a family."""

from pathlib import Path

from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.runs.bridge import saved_state
from woodshed_schemas.settings.ddpm import DdpmSettings, unet_folder

from ...runtime.watch import Watch
from ...storage.cache import Cache
from ...storage.fingerprint import fingerprint as digest_of
from ...storage.locating import Located
from ..base import Family
from . import export, load, sample
from .doctor_hooks import DdpmHooks
from .encoding import Encodings
from .estimates import DdpmAssignment, DdpmCosts
from .layout import continued_checkpoint
from .locating import locate
from .trainee import Ddpm


def locate_model(settings: DdpmSettings, watch: Watch, *, weights: bool, parts: Parts | None) -> Located[Path | None]:
    if settings.model in settings.short_names:
        return Located(None)
    found = locate(settings.model, watch, weights=weights)
    return Located(found.layout, found.download, found.sources)


def fingerprint(assignment: DdpmAssignment, watch: Watch) -> str:
    pretrained = assignment.layout
    if pretrained is None:
        # A checkpoint holds every weight, so it may be continued without the model that it began from.
        checkpoint = continued_checkpoint(assignment.settings)
        return (checkpoint and saved_state(checkpoint).get("model")) or "random weights"
    load.unet_config(pretrained)
    load.read_schedule(pretrained)
    unet = unet_folder(pretrained)
    weights = sorted(unet.glob("*.safetensors")) or sorted(unet.glob("*.bin"))
    return digest_of([unet / "config.json", load.schedule_file(pretrained), *weights], watch, assignment.settings.cache)


def encode(assignment: DdpmAssignment, cache: Cache) -> Encodings:
    encodings = DdpmCosts(assignment).encodings(cache)
    encodings.encode(assignment.items)
    return encodings


FAMILY = Family(
    locate=locate_model,
    costs=DdpmCosts,
    fingerprint=fingerprint,
    encode=encode,
    load=Ddpm,
    sample=sample.sample,
    export_checkpoint=export.export_checkpoint,
    converters={"diffusers": export.for_diffusers},
    doctor=DdpmHooks,
)
