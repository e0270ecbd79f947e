"""Unconditional picture models: every weight of a UNet2DModel is trained, and their running average is kept."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch
from diffusers import UNet2DModel
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn

from woodshed_schemas.protocol.canvas import Canvas, saved_canvas
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.requests import ExportRequest, SampleRequest, Written
from woodshed_schemas.runs.bridge import saved_state
from woodshed_schemas.settings.ddpm import DdpmSettings, unet_folder

from ...data.draw import Draw
from ...modeling import frozen
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ...storage.fingerprint import fingerprint
from ..base import Family, Loss, Narrowest, Needs, Rendering, Speeds
from ..gathering import describe_sources
from . import costs, export, load, previews, sample
from .encoding import Encodings
from .layout import Layout, choose_layout, continued_checkpoint
from .load import starting_unet
from .locating import bytes_to_download, locate
from .loss import denoising_errors, training_example
from .model import as_network, at_once
from .sampling import SAMPLING_STEPS
from .speeds import measure_speeds

_NARROW_FLOPS = 1e11  # in a pass; a smaller one spends its time outside the convolutions


def average_decay(step: int, limit: float) -> float:
    """Crowson's warm-up: without it, a short run's average would be mostly the weights that it began with."""
    return min(limit, 1 - step**-0.75)


class Ddpm(Family[DdpmSettings]):
    optimizer_file = "optimizer.bin"

    layout: Layout
    unet: UNet2DModel
    average: UNet2DModel  # `unet` itself, if averaging is off
    current: UNet2DModel  # the one that losses and previews come from

    def __init__(self, settings: DdpmSettings, hardware: Hardware, watch: Watch) -> None:
        super().__init__(settings, hardware, watch)
        self.pretrained: Path | None = None

    def fetch(self) -> str:
        if self.settings.model in self.settings.short_names:
            # A checkpoint holds every weight, so it may be continued without the model that it began from.
            checkpoint = continued_checkpoint(self.settings)
            return (checkpoint and saved_state(checkpoint).get("model")) or "random weights"
        self.pretrained = locate(self.settings.model, self.watch)
        load.unet_config(self.pretrained)
        load.read_schedule(self.pretrained)
        unet = unet_folder(self.pretrained)
        weights = sorted(unet.glob("*.safetensors")) or sorted(unet.glob("*.bin"))
        files = [unet / "config.json", load.schedule_file(self.pretrained), *weights]
        return fingerprint(files, self.watch, self.settings.cache)

    def _choose_layout(self, items: Sequence[Item]) -> None:
        if not hasattr(self, "design"):
            model = self.settings.model
            configs = None if model in self.settings.short_names else locate(model, self.watch, weights=False)
            self.layout = choose_layout(self.settings, items, configs)

    def needs(self, items: Sequence[Item]) -> Needs:
        self._choose_layout(items)
        model = self.settings.model
        here = self.pretrained or model in self.settings.short_names
        download = 0 if here else bytes_to_download(model, self.watch)
        return costs.needs(self.layout, self.settings, self.hardware, items, download)

    def sources(self) -> str:
        if self.settings.model in self.settings.short_names:
            return ""
        return describe_sources({"model": locate(self.settings.model, self.watch, weights=False)})

    def narrowest_precision(self, items: Sequence[Item]) -> Narrowest:
        return "bf16" if self.needs(items).flops >= _NARROW_FLOPS else "fp32"

    def measure_speeds(self, items: Sequence[Item], cache: Cache) -> Speeds:
        self._choose_layout(items)
        self._choose_arithmetic()
        encodings = Encodings(self.layout.canvas, self.settings.resize_mode, cache)
        uncached = [item for item in items if not encodings.entry(item).path.exists()]
        return measure_speeds(self.layout, self.settings, self.hardware, self.watch, len(items), uncached)

    def encode(self, items: Sequence[Item], cache: Cache) -> None:
        self._choose_layout(items)
        self.encodings = Encodings(self.layout.canvas, self.settings.resize_mode, cache)
        self.encodings.encode(items)

    def load(self, recompute: int) -> nn.Module:
        self._choose_arithmetic()
        self.current = self.average = self.unet = self._starting_unet().train()
        if self.settings.ema_decay:
            self.average = copy.deepcopy(self.unet).requires_grad_(False).eval()
        for block in costs.blocks_to_recompute(self.unet, self.layout.canvas, recompute):
            frozen.recompute(block)
        canvas = self.layout.canvas
        levels = len(self.unet.down_blocks)
        self.watch.note(f"Training a UNet of {self.unet.num_parameters():,} parameters on a canvas of {canvas}.")
        if self.pretrained and len(load.unet_config(self.pretrained)["block_out_channels"]) > levels:
            self.watch.warn(
                f"A canvas of {canvas} allows only {levels} levels, so the model's inner ones are left out and it "
                "has more to relearn; sides that 32 divides would keep them."
            )
        return self.unet

    def _choose_arithmetic(self) -> None:
        if self.settings.precision == "mixed" and self.hardware.dtype == torch.float32:
            self.watch.note("Mixed precision (fp16) needs a GPU, so this run uses fp32.")
        if self.hardware.device.type == "cuda" and self.settings.tf32:
            torch.set_float32_matmul_precision("high")

    def _starting_unet(self) -> UNet2DModel:
        unet = starting_unet(self.layout.config, self.pretrained, self.settings.seed).to(self.hardware.device)
        as_network(unet)
        return unet

    def blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.unet.modules() if isinstance(module, ResnetBlock2D)]

    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        schedule = self.layout.schedule
        count = at_once(len(draws), self.layout.canvas, self.hardware.device)
        for start in range(0, len(draws), count):
            # On a CPU one batch can outlast a stop's grace. Ranks may differ in their parts, so can't agree here.
            if start and not (torch.distributed.is_available() and torch.distributed.is_initialized()):
                self.watch.check()
            examples = [self._example(draw) for draw in draws[start : start + count]]
            pictures, noise, timesteps = (torch.stack(column) for column in zip(*examples, strict=True))
            errors = denoising_errors(self.current, schedule, self.hardware, pictures, noise, timesteps)
            yield Loss(errors, timesteps / (len(schedule) - 1))

    def _example(self, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
        picture = self.encodings.picture(draw.item)
        return training_example(picture, draw, len(self.layout.schedule), flip=self.settings.flip)

    @torch.no_grad()
    def updated(self, step: int) -> None:
        if self.average is not self.unet:
            share = 1 - average_decay(step, self.settings.ema_decay)
            torch._foreach_lerp_(list(self.average.parameters()), list(self.unet.parameters()), share)

    @contextmanager
    def _using(self, unet: UNet2DModel) -> Iterator[None]:
        self.current = unet.eval()
        try:
            yield
        finally:
            self.current = self.unet.train()

    def evaluating(self, *, base: bool = False) -> AbstractContextManager[None]:
        return self._using(self._starting_unet() if base else self.average)

    def exported(self, folder: Path) -> AbstractContextManager[None]:
        unet = copy.deepcopy(self.average)
        unet.load_state_dict(load.read_weights(folder / "unet"))
        return self._using(unet)

    def preview(self, items: Sequence[Item], *, base: bool) -> Iterator[Rendering]:
        yield previews.render(
            self.current,
            self.layout,
            self.hardware,
            self.watch,
            count=self.settings.preview_count,
            steps=self.settings.preview_steps or SAMPLING_STEPS,
            seed=self.settings.preview_seed,
        )

    def preview_cost(self, items: Sequence[Item]) -> float:
        forwards = (self.settings.preview_steps or SAMPLING_STEPS) * self.settings.preview_count
        return forwards / (3 * min(self.settings.batch_size, len(items)))

    def features(self, item: Item) -> Tensor:
        return previews.features(self.encodings.picture(item))

    def save(self, model: nn.Module, folder: Path, step: int) -> None:
        """In Accelerate's layout, which makes the checkpoint a pipeline of the unaveraged weights as well."""
        export.write_pipeline(folder, self.unet, self.layout.schedule)
        if self.average is not self.unet:
            self.average.save_pretrained(folder / "unet_ema")
        # A LambdaLR's state. Woodshed's own rate follows from the step alone.
        rates = {"base_lrs": [self.settings.lr], "lr_lambdas": [None], "last_epoch": step, "_step_count": step + 1}
        torch.save(rates, folder / "scheduler.bin")

    def restore(self, model: nn.Module, folder: Path) -> None:
        self.unet.load_state_dict(load.read_weights(folder / "unet"))
        if self.average is not self.unet:
            averaged = folder / "unet_ema"
            self.average.load_state_dict(load.read_weights(averaged if averaged.is_dir() else folder / "unet"))

    def export(self, folder: Path, step: int) -> None:
        export.write_pipeline(folder, self.average, self.layout.schedule)
        export.write_readme(folder, self.settings, self.layout.canvas, step)

    def export_checkpoint(self, checkpoint: Path, folder: Path, step: int) -> None:
        export.copy_averaged(checkpoint, folder)
        export.write_readme(folder, self.settings, saved_canvas(folder / "unet") or Canvas(64, 64), step)

    def finished(self, run: Path) -> None:
        export.publish(run / "adapter", run)

    @classmethod
    def sample(cls, request: SampleRequest, hardware: Hardware, watch: Watch) -> Written:
        return sample.sample(request, hardware, watch)

    @classmethod
    def convert(cls, request: ExportRequest, source: Path, settings: DdpmSettings, watch: Watch) -> Written:
        return export.convert(request, source)


FAMILY = Ddpm
