"""What a run of a picture model would take. Its layout is the pretrained pipeline's folder, if it has one."""

from pathlib import Path

import torch

from woodshed_schemas.settings.ddpm import DdpmSettings

from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..assignment import Assignment
from ..costs import Costs, Narrowest, Needs, Speeds
from . import costs, load
from .encoding import Encodings
from .layout import choose_layout
from .sampling import SAMPLING_STEPS
from .speeds import measure_speeds

_NARROW_FLOPS = 1e11  # in a pass; a smaller one spends its time outside the convolutions

DdpmAssignment = Assignment[DdpmSettings, Path | None]


def allow_tf32(settings: DdpmSettings, hardware: Hardware) -> None:
    if hardware.device.type == "cuda" and settings.tf32:
        torch.set_float32_matmul_precision("high")


class DdpmCosts(Costs[DdpmSettings, Path | None]):
    def __init__(self, assignment: DdpmAssignment) -> None:
        super().__init__(assignment)
        self.unet = choose_layout(self.settings, self.items, assignment.layout)

    def needs(self) -> Needs:
        return costs.needs(self.unet, self.settings, self.hardware, self.items, self.download)

    def narrowest_precision(self) -> Narrowest:
        return "bf16" if self.needs().flops >= _NARROW_FLOPS else "fp32"

    def preview_passes(self) -> float:
        forwards = (self.settings.preview_steps or SAMPLING_STEPS) * self.settings.preview_count
        return forwards / (3 * min(self.settings.batch_size, len(self.trained)))

    def encodings(self, cache: Cache) -> Encodings:
        return Encodings(self.unet.canvas, self.settings.resize_mode, cache)

    def time_slice(self, cache: Cache) -> Speeds:
        allow_tf32(self.settings, self.hardware)
        encodings = self.encodings(cache)
        uncached = [item for item in self.items if not encodings.entry(item).path.exists()]
        return measure_speeds(self.unet, self.settings, self.hardware, cache.watch, len(self.items), uncached)

    def review(self, watch: Watch) -> str:
        if self.settings.precision == "mixed" and self.hardware.dtype == torch.float32:
            watch.note("Mixed precision (fp16) needs a GPU, so this run uses fp32.")
        levels = len(self.unet.config["block_out_channels"])
        if self.layout and len(load.unet_config(self.layout)["block_out_channels"]) > levels:
            watch.warn(
                f"A canvas of {self.unet.canvas} allows only {levels} levels, so the model's inner ones are left out "
                "and it has more to relearn; sides that 32 divides would keep them."
            )
        return ""
