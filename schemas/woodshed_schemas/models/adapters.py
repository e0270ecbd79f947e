"""The kinds of adapter, and finding an adapter's file."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from ..errors import SettingsError

Kind = Literal[
    "lora", "dora", "lokr", "dora-rows", "dora-cols", "bora",
    "lora-xs", "dora-rows-xs", "dora-cols-xs", "bora-xs",
]  # fmt: skip

PEFT_FILE = "adapter_model.safetensors"  # Stable Audio's file has this name too
PEFT_PICKLE = "adapter_model.bin"
PEFT_CONFIG = "adapter_config.json"
LYCORIS_FILE = "lokr_weights.safetensors"
FILLER = "layers.0.self_attn.q_proj"  # the layer to which an ACE-Step export may add a change of zero


def is_single_file(out: Path) -> bool:
    return out.suffix.lower() == ".safetensors"


def adapter_among(names: Collection[str]) -> str | None:
    """Which of a folder's files is its adapter: one of a usual name, or else the only one."""
    weights = [name for name in names if name.endswith(".safetensors") and "/" not in name and name[0] != "."]
    only = weights if len(weights) == 1 else []
    return next((name for name in (PEFT_FILE, LYCORIS_FILE, PEFT_PICKLE, *only) if name in names), None)


def adapter_file(path: Path, argument: str = "adapter") -> Path:
    """The weights that `path` means: that file, or the one in an adapter's folder or in a run's."""
    if path.is_file():
        return path
    for folder in (path, path / "adapter", path / "best"):
        name = adapter_among([file.name for file in folder.glob("*")])
        if name:
            return folder / name
    several = sorted(path.glob("[!.]*.safetensors"))
    if several and not (path / "state.json").exists():
        problem = f"There is no adapter at {path} that stands out among its files"
        raise SettingsError(f"{problem}; give the file itself, such as {several[0]}.", argument)
    raise SettingsError(f"There is no adapter at {path}; give a run's adapter folder or a .safetensors file.", argument)
