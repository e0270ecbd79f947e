"""A run's recipe: the settings that decide what it learns, without where it lies or the machine that it ran on."""

from typing import Any

from .changes import Change, change_of
from .common import NOT_OFFERED, Settings

# These may not change in place, yet they leave the weights as they would be.
_BOOKKEEPING = {
    "max_hours", "validate_every", "preview_every", "preview_every_epochs", "save_every", "save_every_epochs",
    "export_every_epochs", "save_minutes", "keep_checkpoints", "kept_disk", "loggers", "accept_changed_data",
    "training_intensity", "strategy",
}  # fmt: skip
_ALWAYS_STATED = {
    "adapter", "rank", "targets", "dropout", "lr", "schedule", "optimizer", "batch_size", "accumulate",
    "clip_seconds", "seed",
}  # fmt: skip


def recipe_of(settings: Settings) -> dict[str, Any]:
    """As JSON holds it."""
    left_out = _BOOKKEEPING.union(NOT_OFFERED)
    no_part = (Change.IN_PLACE, Change.ORIGIN, Change.PREVIEWS)
    return {
        name: value
        for name, value in settings.model_dump(mode="json", exclude=left_out).items()
        if change_of(type(settings), name) not in no_part
    }


def stated_recipe(settings: Settings) -> dict[str, Any]:
    """The settings that matter most, and whichever others are not at their defaults."""
    fields = type(settings).model_fields
    return {
        name: value
        for name, value in recipe_of(settings).items()
        if value is not None and (name in _ALWAYS_STATED or getattr(settings, name) != fields[name].default)
    }


def value_in_words(value: Any) -> str:
    if value is None:
        return "default"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ",".join(map(value_in_words, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value)
