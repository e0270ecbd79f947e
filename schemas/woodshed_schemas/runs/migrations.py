"""What older formats meant, so that a stored run keeps the recipe that it began with. No other code knows them."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import NO_CHECKPOINT

_COMMON_1 = {"kept_rules": ["unmeasured precision"]}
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
        "kept_rules": ["empty lyrics", "unmeasured precision"],
    },
    "stable_audio": {
        **_SONGS_1,
        "short_window_prob": 0,
        "adapt_duration": True,
    },
    "ddpm": _COMMON_1,
}
_COMMON_2 = {"kept_disk": 0}
_SONGS_2 = {**_COMMON_2, "group_versions": False, "time_lyrics": False}
# By family: what a setting's absence means, for those that were added after format 2 was released.
ADDED_SINCE_2: dict[str, dict[str, Any]] = {
    "acestep": {**_SONGS_2},
    "stable_audio": {**_SONGS_2},
    "ddpm": _COMMON_2,
}
# By family: defaults that changed although every format stores the setting.
_REPLACED_DEFAULTS: dict[str, dict[str, Any]] = {
    "acestep": {
        "targets": ["attention"],
        "rank": 64,
        "dropout": 0.1,
        "max_default_steps": 30_000,
    },
    "stable_audio": {"adapter": "dora-rows", "lr": 1e-4, "schedule": "constant", "max_grad_norm": 0},
}
_USUAL_ACCUMULATE = 4
# Kinds of label file that a run did not look for, unless it says otherwise.
_UNSEEN: dict[str, Any] = {"unseen_suffixes": [".ttml"]}
# Settings of format 2, each with the value that asked for a rule.
_RULES_2 = {"empty_lyrics": (True, "empty lyrics"), "measure_precision": (False, "unmeasured precision")}


def migrated(stored: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Stored settings, with those that their format did not yet have."""
    family = stored.get("family", "")
    implied = FORMAT_1.get(family, {}) if format_version == 1 else {}
    values = {**ADDED_SINCE_2.get(family, {}), **implied, **stored}
    if format_version == 2:
        values["kept_rules"] = [rule for name, (value, rule) in _RULES_2.items() if stored.get(name) is value]
    return {name: value for name, value in values.items() if name not in (*_RULES_2, "scan_version")}


def former_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The former defaults that a run still has. Whoever carries it on never gave them, and need not now."""
    family = stored.get("family", "")
    former = [pair for table in (ADDED_SINCE_2, FORMAT_1, _REPLACED_DEFAULTS) for pair in table.get(family, {}).items()]
    kept = {name: value for name, value in former if (name, value) in stored.items()}
    if family == "acestep":  # whose machine may have chosen it
        kept["accumulate"] = stored["accumulate"]
    return kept | {"kept_rules": stored.get("kept_rules", [])}


def settled(values: dict[str, Any], records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Format 2 could leave the accumulation to the machine. The first of the run's `records` says what that chose.

    A run that never saved gets what it would have chosen on a CPU, where `hours` are nearly always few.
    """
    if values.get("accumulate", 1) is not None:
        return values
    record = next(iter(records), {})
    chosen = record.get("fitted", {}).get("accumulate") or record.get("settings", {}).get("accumulate")
    return values | {"accumulate": int(chosen or (1 if values.get("hours") else _USUAL_ACCUMULATE))}


def migrated_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's state.json as today's format would hold it, other than its settings."""
    fitted = {name: value for name, value in record.get("fitted", {}).items() if name != "accumulate"}
    record = {**record, "fitted": fitted}
    if record["format_version"] > 2:
        return {**record, "data": _UNSEEN | record.get("data", {})}
    progress = dict(record.get("progress", {}))
    progress["passes"] = progress.pop("rounds", 0)
    progress["followed_up"] = progress.pop("settled", False)
    history = dict(record.get("history", {}))
    history["probes"] = [probe | {"timestep": probe["level"]} for probe in history.get("probes", [])]
    renamed = {"progress": progress, "history": history, "dtypes": record.get("arithmetic")}
    return {**record, **renamed, "data": _UNSEEN | _stored_data(record), "parts": None}


def _stored_data(record: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 has only digests of its labels. Early format 2 has no standings, and saw fewer kinds of file."""
    labels = record.get("labels")
    standings = record.get("standings")
    items = {}
    for name, (digest, reading) in record.get("items", {}).items():
        standing = (standings or {}).get(name, {})
        item = {"digest": digest, "reading": reading, "use": standing.get("use"), "standing": standing}
        if labels:
            item["labels"] = labels["trained"].get(name, {})
            item["reading"] = labels["readings"].get(name, reading)
        items[name] = item
    return {
        "items": items,
        "label_files": labels["files"] if labels else {},
        "passed_over": None if standings is None else [],
    }


def with_cause(record: Any, text: str) -> Any:
    """An error event or a status. Format 1 has no `cause`, so the words in the field `text` must tell."""
    if isinstance(record, dict) and "cause" not in record and "has no whole checkpoint" in str(record.get(text)):
        return record | {"cause": NO_CHECKPOINT}
    return record
