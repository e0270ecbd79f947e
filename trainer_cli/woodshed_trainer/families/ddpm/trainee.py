"""Every weight of a UNet2DModel is trained, and their running average is kept."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from diffusers import UNet2DModel
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings.ddpm import DdpmSettings

from ...data.draw import Draw
from ...modeling import frozen
from ...runtime.watch import Watch
from ..costs import Costs
from ..trainee import Loss, Rendering, Trainee
from . import costs, export, load, previews
from .encoding import Encodings
from .estimates import DdpmAssignment, DdpmCosts, allow_tf32
from .layout import Layout
from .load import starting_unet
from .loss import denoising_errors, training_example
from .model import as_network, at_once
from .sampling import SAMPLING_STEPS


def average_decay(step: int, limit: float) -> float:
    """Crowson's warm-up: without it, a short run's average would be mostly the weights that it began with."""
    return min(limit, 1 - step**-0.75)


def _starting_unet(estimates: Costs[DdpmSettings, Path | None], layout: Layout) -> UNet2DModel:
    unet = starting_unet(layout.config, estimates.layout, estimates.settings.seed).to(estimates.hardware.device)
    as_network(unet)
    return unet


class Ddpm(Trainee[DdpmSettings, Path | None]):
    optimizer_file = "optimizer.bin"

    def __init__(self, assignment: DdpmAssignment, encodings: Encodings, checkpointed: int, watch: Watch) -> None:
        estimates = DdpmCosts(assignment)
        allow_tf32(assignment.settings, assignment.hardware)
        self.layout = estimates.unet
        self.encodings = encodings
        self.unet = _starting_unet(estimates, self.layout)
        super().__init__(estimates, self.unet, watch)
        self.current = self.unet  # the one that losses and previews come from
        self.average = copy.deepcopy(self.unet).requires_grad_(False).eval() if self.settings.ema_decay else self.unet
        for block in costs.blocks_to_checkpoint(self.unet, self.layout.canvas, checkpointed):
            frozen.checkpoint_activations(block)
        watch.note(f"Training a UNet of {self.unet.num_parameters():,} parameters on a canvas of {self.layout.canvas}.")

    @property
    def in_use(self) -> nn.Module:
        return self.current

    def prediction(self, output: Any) -> Tensor:
        return output.sample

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
        return self._using(_starting_unet(self.costs, self.layout) if base else self.average)

    def exported(self, folder: Path) -> AbstractContextManager[None]:
        unet = copy.deepcopy(self.average)
        unet.load_state_dict(load.read_weights(folder / "unet"))
        return self._using(unet)

    def preview(self, *, base: bool) -> Iterator[Rendering]:
        yield previews.render(
            self.current,
            self.layout,
            self.hardware,
            self.watch,
            count=self.settings.preview_count,
            steps=self.settings.preview_steps or SAMPLING_STEPS,
            seed=self.settings.preview_seed,
        )

    def features(self, item: Item) -> Tensor:
        return previews.features(self.encodings.picture(item))

    def save(self, folder: Path, step: int) -> None:
        """In Accelerate's layout, which makes the checkpoint a pipeline of the unaveraged weights as well."""
        export.write_pipeline(folder, self.unet, self.layout.schedule)
        if self.average is not self.unet:
            self.average.save_pretrained(folder / "unet_ema")
        # A LambdaLR's state. Woodshed's own rate follows from the step alone.
        rates = {"base_lrs": [self.settings.lr], "lr_lambdas": [None], "last_epoch": step, "_step_count": step + 1}
        torch.save(rates, folder / "scheduler.bin")

    def restore(self, folder: Path) -> None:
        self.unet.load_state_dict(load.read_weights(folder / "unet"))
        if self.average is not self.unet:
            averaged = folder / "unet_ema"
            self.average.load_state_dict(load.read_weights(averaged if averaged.is_dir() else folder / "unet"))

    def export(self, folder: Path, step: int) -> None:
        export.write_pipeline(folder, self.average, self.layout.schedule)
        export.write_readme(folder, self.settings, self.layout.canvas, step)

    def finished(self, run: Path) -> None:
        export.publish(run / "adapter", run)
