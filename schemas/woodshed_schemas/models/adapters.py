"""The kinds of adapter, and finding an adapter's file."""

from pathlib import Path
from typing import Literal

from ..errors import SettingsError

Kind = Literal[
    "lora", "dora", "lokr", "dora-rows", "dora-cols", "bora",
    "lora-xs", "dora-rows-xs", "dora-cols-xs", "bora-xs",
]  # fmt: skip

PEFT_FILE = "adapter_model.safetensors"  # Stable Audio's file has this name too
LYCORIS_FILE = "lokr_weights.safetensors"


def is_single_file(out: Path) -> bool:
    return out.suffix.lower() == ".safetensors"


def adapter_file(path: Path, argument: str = "adapter") -> Path:
    """The weights that `path` means: that file, or the one in an adapter's folder or in a run's."""
    if path.is_file():
        return path
    for folder in (path, path / "adapter", path / "best"):
        files = sorted(folder.glob("*.safetensors"))
        usual = [folder / name for name in (PEFT_FILE, LYCORIS_FILE) if folder / name in files]
        if usual or len(files) == 1:
            return (usual or files)[0]
    raise SettingsError(f"There is no adapter at {path}; give a run's adapter folder or a .safetensors file.", argument)
