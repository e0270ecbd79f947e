"""Every setting, declared once. Flags, TOML keys, JSON Schema and the reference derive from these."""

from .acestep import AceStepSettings
from .common import Checked, Settings, validated
from .ddpm import DdpmSettings
from .planner import PlannerSettings
from .songs import SongSettings
from .stable_audio import StableAudioSettings

FAMILIES: dict[str, type[Settings]] = {
    "acestep": AceStepSettings,
    "stable_audio": StableAudioSettings,
    "ddpm": DdpmSettings,
    "acestep_planner": PlannerSettings,
}

__all__ = [
    "FAMILIES",
    "AceStepSettings",
    "Checked",
    "DdpmSettings",
    "PlannerSettings",
    "Settings",
    "SongSettings",
    "StableAudioSettings",
    "validated",
]
