"""The settings that a family is given, once the songs have told the trigger."""

from collections.abc import Sequence

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import Settings, SongSettings

from ..data.labels.trigger import settings_with_trigger, shared_trigger, with_trigger
from ..state.history import PreviewFile


def with_shared_trigger(settings: Settings, trained: Sequence[Item], previews: Sequence[PreviewFile] = ()) -> Settings:
    """`previews` are those made so far. If they lack the trigger so must the rest, or the two could not be compared."""
    if not isinstance(settings, SongSettings):
        return settings
    trigger = shared_trigger(settings, trained)
    prompt = settings.preview_prompt
    # A preview of several clips names their prompts with slashes between.
    if prompt is not None and not any(f"{made.prompt} / ".startswith(f"{prompt} / ") for made in previews):
        settings = settings.model_copy(update={"preview_prompt": with_trigger(prompt, trigger)})
    return settings_with_trigger(settings, trigger)
