"""What older formats meant, so that a stored run keeps the recipe that it began with."""

from collections.abc import Mapping
from typing import Any

_COMMON_1 = {"measure_precision": False}
_SONGS_1 = {
    **_COMMON_1,
    "tagged_labels": False,
    "default_passes": 100,
    "max_default_steps": 3000,
    "timestep_sampler": "model",
    "validation_levels": [0.1, 0.3, 0.5, 0.7, 0.9],
}
# By family: format 1's value of each setting that is new since then, or whose default has changed.
# Values are as JSON holds them (a list, not a tuple), and never None, which asks for today's default.
FORMAT_1: dict[str, dict[str, Any]] = {
    "acestep": {
        **_SONGS_1,
        "accumulate": 4,
        "cfg_dropout_prob": 0.15,
        "clip_seconds": 60,
        "sung_clip_seconds": 0,
        "empty_lyrics": True,
    },
    "stable_audio": {
        **_SONGS_1,
        "short_window_prob": 0,
        "adapt_duration": True,
    },
    "ddpm": _COMMON_1,
}
_COMMON_2 = {"scan_version": 1, "kept_disk": 0}
_SONGS_2 = {**_COMMON_2, "group_versions": False, "time_lyrics": False}
# By family: what a setting's absence means, for those that were added after format 2 was released.
ADDED_SINCE_2: dict[str, dict[str, Any]] = {
    "acestep": {**_SONGS_2},
    "stable_audio": {**_SONGS_2},
    "ddpm": _COMMON_2,
}


def migrated(stored: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Stored settings, with those that their format did not yet have."""
    family = stored.get("family", "")
    implied = FORMAT_1.get(family, {}) if format_version == 1 else {}
    return {**ADDED_SINCE_2.get(family, {}), **implied, **stored}


def former_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The former defaults that a run still has. Whoever carries it on never gave them, and need not now."""
    family = stored.get("family", "")
    former = ADDED_SINCE_2.get(family, {}) | FORMAT_1.get(family, {})
    return {name: value for name, value in former.items() if stored.get(name) == value}
