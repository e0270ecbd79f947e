"""The exports that the studio and the tools make. Each is made once, and kept in its run's exports/."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from woodshed_schemas.files import rename
from woodshed_schemas.protocol.requests import Written
from woodshed_schemas.protocol.text import Text
from woodshed_schemas.runs.folder import RunFolder

from .records import read_record, write_record
from .tasks import Task
from .workbench import Workbench

_SINGLE_FILE = ("comfyui", "stable-audio")  # the others load a folder


class Exported(BaseModel):
    target: str
    step: int
    name: str  # of the file or folder
    download: str  # a folder's is a zip beside it, which the studio makes
    instructions: list[Text] = []
    message: str = ""  # a record that has no instructions has them all in this


@dataclass(frozen=True)
class Export:
    run: RunFolder
    step: int
    target: str

    @property
    def record(self) -> Path:
        stem = f"{self.run.path.name[:80]}-step-{self.step}-{self.target}"
        plain = re.sub(r"[^\w-]+", "_", stem)  # the ACE-Step app refuses a dot
        return self.run.path / "exports" / f"{plain}.json"

    @property
    def out(self) -> Path:
        return self.record.with_suffix(".safetensors" if self.target in _SINGLE_FILE else "")

    def write(self, bench: Workbench, task: Task) -> Exported:
        """Unless it is there already."""
        out = self.out
        earlier = read_record(self.record, Exported) if out.exists() else None
        if out.exists() and earlier is None:
            # A kill came before its record was written. It is set aside, since it may also be someone's own.
            rename(out, out.with_stem(f"{out.stem}-earlier-{time.time_ns()}"))
        request = {"run": self.run.path, "step": self.step, "target": self.target, "out": out}
        written = earlier or bench.ask(task, "export", request, Written)
        exported = Exported(
            target=self.target,
            step=self.step,
            name=out.name,
            download=out.with_suffix(".zip").name if out.is_dir() else out.name,
            instructions=written.instructions,
            message=written.message,
        )
        write_record(self.record, exported)
        return exported
