"""What NVIDIA's driver says of its cards, and why one goes unused. bootstrap.py makes the same choice of build."""

import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import torch

from woodshed_schemas.display.printing import shell_line

_TORCH = "torch==2.13.0"
_OLDEST_DRIVERS = {"cu126": 528, "cu130": 580}


@dataclass(frozen=True)
class Card:
    name: str
    capability: float
    driver: int


def _query(fields: str) -> str:
    """A line for each card, or nothing where the driver doesn't answer."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=30)
        return done.stdout
    return ""


def cards() -> list[Card]:
    rows = re.findall(r"(.+), (\d+\.\d+), (\d+)", _query("name,compute_cap,driver_version"))
    return [Card(name, float(capability), int(driver)) for name, capability, driver in rows]


def unused_memory() -> dict[str, int]:
    """Bytes by each card's UUID, since CUDA may number the cards otherwise."""
    rows = re.findall(r"GPU-(\S+), (\d+) MiB", _query("uuid,memory.free"))
    return {uuid: int(mebibytes) * 2**20 for uuid, mebibytes in rows}


def _build_for(found: list[Card]) -> str:
    """CUDA 13 left out the cards before Turing, and 12.6 is older than Blackwell."""
    capabilities = [card.capability for card in found]
    can_use_13 = min(capabilities) >= 7.5 and found[0].driver >= _OLDEST_DRIVERS["cu130"]
    return "cu130" if can_use_13 or max(capabilities) >= 10 else "cu126"


def unused_card() -> str | None:
    """What to tell someone whose training is on the CPU. None where there is no NVIDIA driver."""
    if not shutil.which("nvidia-smi"):
        return None
    found = cards()
    if not found:
        return "An NVIDIA driver is here but names no card, so the CPU is used; if there is one, update the driver."
    best = max(found, key=lambda card: card.capability)
    if best.capability < 5:
        return f"The {best.name} is too old for PyTorch, so the CPU is used."
    build = _build_for(found)
    remedies = []
    if best.driver < _OLDEST_DRIVERS[build]:
        remedies.append(f"update its driver from {best.driver} to {_OLDEST_DRIVERS[build]} or newer")
    if f"cu{torch.version.cuda}".replace(".", "") != build:
        python = shell_line([sys.executable])
        index = f"https://download.pytorch.org/whl/{build}"
        remedies.append(f"run `{python} -m pip install {_TORCH}+{build} --index-url {index}`")
    remedy = ", and ".join(remedies) or "check that CUDA_VISIBLE_DEVICES doesn't hide it, and that it isn't full"
    return f"The {best.name} goes unused, and the CPU is many times slower; to use it, {remedy}."
