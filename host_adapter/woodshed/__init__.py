"""Teach a generative model your own songs or pictures, under supervision."""

import importlib
from typing import TYPE_CHECKING, Any

from woodshed_schemas.errors import SettingsError, WoodshedError

if TYPE_CHECKING:
    from woodshed_schemas.events import Event
    from woodshed_schemas.protocol.disk import Disk, PackedRun, Tidying, UnpackedRun
    from woodshed_schemas.protocol.evaluation import Evaluation
    from woodshed_schemas.protocol.items import Inspection, Item
    from woodshed_schemas.protocol.report import Report, Summary
    from woodshed_schemas.protocol.requests import (
        CacheListing,
        Checkup,
        Comparison,
        KeptStep,
        LabelsWritten,
        Plan,
        Prepared,
        Target,
        Written,
    )
    from woodshed_schemas.runs.folder import Overview, State, Status

    from .jobs.checkup import doctor
    from .jobs.commands import CommandStopped, cache, inspect, label, plan, prepare
    from .jobs.evaluating import evaluate
    from .jobs.installing import install_trainer
    from .jobs.job import Job
    from .jobs.listening import blend, compare, export, kept_steps, sample
    from .jobs.overview import ListedRun, UnreadableRun, report, runs, status
    from .jobs.packing import pack, unpack
    from .jobs.player import Player
    from .jobs.result import Result
    from .jobs.starting import attach, resume, start, train
    from .jobs.tidying import tidy
    from .jobs.usage import disk

# Where each public name lies. They are loaded on first use, because the guard lives in this package and Pydantic would
# add half to its size.
_MODULES = {
    "woodshed_schemas.events": ["Event"],
    "woodshed_schemas.protocol.disk": ["Disk", "PackedRun", "Tidying", "UnpackedRun"],
    "woodshed_schemas.protocol.evaluation": ["Evaluation"],
    "woodshed_schemas.protocol.items": ["Inspection", "Item"],
    "woodshed_schemas.protocol.report": ["Report", "Summary"],
    "woodshed_schemas.protocol.requests": [
        "CacheListing",
        "Checkup",
        "Comparison",
        "KeptStep",
        "LabelsWritten",
        "Plan",
        "Prepared",
        "Target",
        "Written",
    ],
    "woodshed_schemas.runs.folder": ["Overview", "State", "Status"],
    ".jobs.checkup": ["doctor"],
    ".jobs.commands": ["CommandStopped", "cache", "inspect", "label", "plan", "prepare"],
    ".jobs.evaluating": ["evaluate"],
    ".jobs.installing": ["install_trainer"],
    ".jobs.job": ["Job"],
    ".jobs.listening": ["blend", "compare", "export", "kept_steps", "sample"],
    ".jobs.overview": ["ListedRun", "UnreadableRun", "report", "runs", "status"],
    ".jobs.packing": ["pack", "unpack"],
    ".jobs.player": ["Player"],
    ".jobs.result": ["Result"],
    ".jobs.starting": ["attach", "resume", "start", "train"],
    ".jobs.tidying": ["tidy"],
    ".jobs.usage": ["disk"],
}

__all__ = [
    "CacheListing",
    "Checkup",
    "CommandStopped",
    "Comparison",
    "Disk",
    "Evaluation",
    "Event",
    "Inspection",
    "Item",
    "Job",
    "KeptStep",
    "LabelsWritten",
    "ListedRun",
    "Overview",
    "PackedRun",
    "Plan",
    "Player",
    "Prepared",
    "Report",
    "Result",
    "SettingsError",
    "State",
    "Status",
    "Summary",
    "Target",
    "Tidying",
    "UnpackedRun",
    "UnreadableRun",
    "WoodshedError",
    "Written",
    "attach",
    "blend",
    "cache",
    "compare",
    "disk",
    "doctor",
    "evaluate",
    "export",
    "inspect",
    "install_trainer",
    "kept_steps",
    "label",
    "pack",
    "plan",
    "prepare",
    "report",
    "resume",
    "runs",
    "sample",
    "start",
    "status",
    "tidy",
    "train",
    "unpack",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(module, __name__), name)
                return globals()[name]
        raise AttributeError(f"module 'woodshed' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
