"""Teach a generative model your own songs or pictures, under supervision."""

import importlib
from typing import TYPE_CHECKING, Any

from woodshed_schemas.errors import SettingsError, WoodshedError

if TYPE_CHECKING:
    from .jobs.commands import CommandStopped, inspect, label, plan, prepare
    from .jobs.job import Job
    from .jobs.listening import compare, export, kept_steps, sample
    from .jobs.result import Result
    from .jobs.starting import attach, resume, start, train
    from .jobs.status import status

__all__ = ["Job", "Result", "SettingsError", "WoodshedError", "attach", "resume", "start", "status", "train"]
__all__ += ["CommandStopped", "inspect", "label", "plan", "prepare"]
__all__ += ["compare", "export", "kept_steps", "sample"]

_MODULES = {"Job": "job", "Result": "result", "status": "status"}
_MODULES |= dict.fromkeys(("CommandStopped", "inspect", "label", "plan", "prepare"), "commands")
_MODULES |= dict.fromkeys(("compare", "export", "kept_steps", "sample"), "listening")

if not TYPE_CHECKING:
    # Loaded on first use, because the guard lives in this package and Pydantic would add half to its size.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'woodshed' has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f".jobs.{_MODULES.get(name, 'starting')}", __name__), name
        )
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
