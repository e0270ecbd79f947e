"""Unconditional picture models: every weight of a UNet2DModel is trained, and their running average is kept."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import torch
from diffusers import UNet2DModel
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.items import Item
from woodshed_schemas.pictures.bridge import saved_state
from woodshed_schemas.requests import ExportRequest, SampleRequest, Written
from woodshed_schemas.settings.ddpm import DdpmSettings, unet_folder

from ...data.draw import Draw
from ...data.pictures.viewing import BadPicture, on_canvas, read_picture
from ...modeling import frozen
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Advance, Cache, Entry, Job, Tensors
from ...storage.fingerprint import fingerprint
from ..base import Family, Loss, Narrowest, Needs, Rendering, Speeds
from ..export_files import save_readme
from . import costs, load, sample
from .layout import Design, choose_design, continued_checkpoint, starting_unet
from .model import at_once, tune
from .sampling import SAMPLING_STEPS, ddim, denoising_errors, grid

_NARROW_FLOPS = 1e11  # in a pass; a smaller one spends its time outside the convolutions
_README = """# {title}

A DDPM of {canvas} pictures, trained with Woodshed for {step} steps from {origin}. In this folder:

    woodshed sample --model . --out picture.png

Or with diffusers alone:

    from diffusers import DDPMPipeline
    DDPMPipeline.from_pretrained(".")().images[0].save("picture.png")
"""


def average_decay(step: int, limit: float) -> float:
    """Crowson's warm-up: without it, a short run's average would be mostly the weights that it began with."""
    return min(limit, 1 - step**-0.75)


class Ddpm(Family[DdpmSettings]):
    optimizer_file = "optimizer.bin"

    design: Design
    unet: UNet2DModel
    average: UNet2DModel  # `unet` itself, if averaging is off
    current: UNet2DModel  # the one that losses and previews come from

    def __init__(self, settings: DdpmSettings, hardware: Hardware, watch: Watch) -> None:
        super().__init__(settings, hardware, watch)
        self.pretrained: Path | None = None
        self.entries: dict[str, Entry] = {}

    def fetch(self) -> str:
        if self.settings.model in self.settings.short_names:
            # A checkpoint holds every weight, so it may be continued without the model that it began from.
            checkpoint = continued_checkpoint(self.settings)
            return (checkpoint and saved_state(checkpoint).get("model")) or "random weights"
        self.pretrained = load.locate(self.settings.model, self.watch)
        load.unet_config(self.pretrained)
        load.read_schedule(self.pretrained)
        unet = unet_folder(self.pretrained)
        weights = sorted(unet.glob("*.safetensors")) or sorted(unet.glob("*.bin"))
        files = [unet / "config.json", load.schedule_file(self.pretrained), *weights]
        return fingerprint(files, self.watch, self.settings.cache)

    def _choose_design(self, items: Sequence[Item]) -> None:
        if not hasattr(self, "design"):
            model = self.settings.model
            configs = None if model in self.settings.short_names else load.locate(model, self.watch, weights=False)
            self.design = choose_design(self.settings, items, configs)

    def needs(self, items: Sequence[Item]) -> Needs:
        self._choose_design(items)
        model = self.settings.model
        here = self.pretrained or model in self.settings.short_names
        download = 0 if here else load.bytes_to_download(model, self.watch)
        return costs.needs(self.design, self.settings, self.hardware, items, download)

    def narrowest_precision(self, items: Sequence[Item]) -> Narrowest:
        return "bf16" if self.needs(items).flops >= _NARROW_FLOPS else "fp32"

    def probe(self, items: Sequence[Item], cache: Cache) -> Speeds:
        self._choose_design(items)
        self._choose_arithmetic()
        uncached = [item for item in items if not self._entry(item, cache).path.exists()]
        return costs.probe(self.design, self.settings, self.hardware, self.watch, len(items), uncached)

    def _entry(self, item: Item, cache: Cache) -> Entry:
        return cache.entry("pictures", item.digest, self.design.canvas, self.settings.resize_mode)

    def encode(self, items: Sequence[Item], cache: Cache) -> None:
        self._choose_design(items)
        canvas = self.design.canvas

        def resize(item: Item, advance: Advance) -> Tensors:
            try:
                image = read_picture(Path(item.path), at_least=2 * max(canvas)).image
            except BadPicture as error:
                raise WoodshedError(f"{item.name} changed after the scan, and now {error}; start again.") from None
            return {"picture": torch.from_numpy(np.array(on_canvas(image, canvas, self.settings.resize_mode)))}

        self.entries |= {item.digest: self._entry(item, cache) for item in items}
        cache.fill({Job(self.entries[item.digest], item.name): item for item in items}, lambda: resize)

    def _picture(self, item: Item) -> Tensor:
        return self.entries[item.digest].read("picture").permute(2, 0, 1) / 127.5 - 1

    def load(self, recompute: int) -> nn.Module:
        self._choose_arithmetic()
        self.current = self.average = self.unet = self._starting_unet().train()
        if self.settings.ema_decay:
            self.average = copy.deepcopy(self.unet).requires_grad_(False).eval()
        for block in costs.blocks_to_recompute(self.unet, self.design.canvas, recompute):
            frozen.recompute(block)
        canvas = self.design.canvas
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
            self.watch.note("Mixed precision (fp16) needs a GPU with bf16, so this run uses fp32.")
        if self.hardware.device.type == "cuda" and self.settings.tf32:
            torch.set_float32_matmul_precision("high")

    def _starting_unet(self) -> UNet2DModel:
        unet = starting_unet(self.design.config, self.pretrained, self.settings.seed).to(self.hardware.device)
        tune(unet)
        return unet

    def blocks(self) -> Sequence[nn.Module]:
        return [module for module in self.unet.modules() if isinstance(module, ResnetBlock2D)]

    def losses(self, draws: Sequence[Draw]) -> Iterator[Loss]:
        schedule = self.design.schedule
        count = at_once(len(draws), self.design.canvas, self.hardware.device)
        for start in range(0, len(draws), count):
            # On a CPU one batch can outlast a stop's grace. Ranks may differ in their parts, so can't agree here.
            if start and not (torch.distributed.is_available() and torch.distributed.is_initialized()):
                self.watch.check()
            examples = [self._example(draw) for draw in draws[start : start + count]]
            pictures, noise, timesteps = (torch.stack(column) for column in zip(*examples, strict=True))
            errors = denoising_errors(self.current, schedule, self.hardware, pictures, noise, timesteps)
            yield Loss(errors, timesteps / (len(schedule) - 1))

    def _example(self, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
        picture = self._picture(draw.item)
        generator = draw.generator()
        levels = len(self.design.schedule)
        noise = torch.randn(picture.shape, generator=generator)
        if draw.level is not None:
            return picture, noise, torch.tensor(round(draw.level * (levels - 1)))
        timestep = torch.randint(levels, (), generator=generator)
        mirrored = self.settings.flip and torch.rand((), generator=generator) < 0.5
        return picture.flip(2) if mirrored else picture, noise, timestep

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
        def advance(done: int, total: int) -> None:
            self.watch.phase("preview", done, total)
            self.watch.check()

        settings = self.settings
        width, height = self.design.canvas
        generator = torch.Generator().manual_seed(settings.preview_seed)
        noise = torch.randn(settings.preview_count, 3, height, width, generator=generator)
        steps = settings.preview_steps or SAMPLING_STEPS
        pictures = ddim(self.current, self.design.schedule, self.hardware, noise, steps, advance)
        yield Rendering("preview", picture=grid(pictures), features=[_features(picture) for picture in pictures])

    def preview_cost(self, items: Sequence[Item]) -> float:
        forwards = (self.settings.preview_steps or SAMPLING_STEPS) * self.settings.preview_count
        return forwards / (3 * min(self.settings.batch_size, len(items)))

    def features(self, item: Item) -> Tensor:
        return _features(self._picture(item))

    def save(self, model: nn.Module, folder: Path, step: int) -> None:
        """In Accelerate's layout, which makes the checkpoint a pipeline of the unaveraged weights as well."""
        load.write_pipeline(folder, self.unet, self.design.schedule)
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
        load.write_pipeline(folder, self.average, self.design.schedule)
        origin = Path(self.settings.model).name if self.pretrained else "random weights"
        title = " ".join((self.settings.title or "Picture model").split())
        text = _README.format(title=title, canvas=self.design.canvas, step=step, origin=origin)
        save_readme(folder, [text.rstrip()])

    def finished(self, run: Path) -> None:
        load.publish(run / "adapter", run)

    @classmethod
    def sample(cls, request: SampleRequest, hardware: Hardware, watch: Watch) -> Written:
        return sample.sample(request, hardware, watch)

    @classmethod
    def convert(cls, request: ExportRequest, source: Path, settings: DdpmSettings, watch: Watch) -> Written:
        return sample.convert(request, source)


def _features(picture: Tensor) -> Tensor:
    """Coarse, so that leftover grain does not hide a copy."""
    return nn.functional.adaptive_avg_pool2d(picture.clamp(-1, 1), 32).reshape(1, -1)


FAMILY = Ddpm
