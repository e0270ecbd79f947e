"""The checks of `woodshed doctor --model`. Each makes the calls that a run makes, so it meets the same faults."""

import copy
import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from woodshed_schemas.display.units import size
from woodshed_schemas.protocol.items import Item

from ..data.draw import Draw
from ..data.songs.audio import read_blocks
from ..families.base import Family, trainable
from ..families.doctor_hooks import DoctorHooks, SongHooks
from ..runtime.hardware import release_memory
from ..runtime.ranks import Ranks
from ..runtime.watch import now
from ..setup import budget
from ..storage.cache import Cache
from ..training import export_check, quantising
from ..training.stepping import Stepper

# Turbo was distilled on both. Neither is near a half, where reversing the timestep would change nothing.
LEVELS = (0.3, 0.75)
STEPS = 3
_VAE_LIMIT = 0.6  # silence scores 1, and an unrelated sound more
_SIGN_LEAST = 1.25  # any loss within 0.8 of predicting zero gives 1.5
_SIGN_DOUBT_LEAST = 1.1  # which any loss within 0.95 of it gives
_TIMESTEP_LEAST = 1.05
_LOSS_SCALE = 256  # in fp16; low, since nothing here lowers it after an overflow
_FALL_LEAST = 1e-4  # above what rounding moves a loss by


class Skip(Exception):
    """A check has nothing to work on, for the reason given."""


@dataclass(frozen=True)
class Outcome:
    passed: bool
    text: str
    figures: dict[str, float] = field(default_factory=dict)
    doubtful: bool = False  # if it passed, it did so only by the margin that a healthy model may need


@dataclass(frozen=True)
class Measured:
    """The mean loss of the draws, and the network's call for each."""

    loss: float
    arguments: list[tuple[Any, ...]]
    outputs: list[Any]


def _distance(actual: Tensor, wanted: Tensor) -> float:
    return ((actual - wanted).norm() / wanted.norm()).item()


def _spectrum(sound: Tensor) -> Tensor:
    """Magnitudes alone, since a VAE that is trained against a discriminator need not keep the phase."""
    return torch.stft(sound, 2048, window=torch.hann_window(2048), return_complex=True).abs()


class Checks:
    """To be called in the order written. Each keeps what later ones need, and those skip if it has not."""

    def __init__(self, hooks: DoctorHooks[Any], item: Item, folder: Path) -> None:
        self.hooks = hooks
        self.item = item
        self.folder = folder
        self.family: Family[Any] = hooks.family
        self.clip = ""
        self.seconds_per_clip: float | None = None
        self._draws = [Draw(item, position, position, level) for position, level in enumerate(LEVELS)]
        self._model: torch.nn.Module | None = None
        self._base: Measured | None = None
        self._trained: Measured | None = None

    def files(self) -> Outcome:
        self.family.fetch()
        self.family.encode([self.item], Cache(self.family.settings.cache, self.family.watch))
        self.hooks.check_weights()
        self.clip = self.hooks.clip
        return Outcome(True, "every part has all of its weights, in the right shapes, and no others")

    def vae(self) -> Outcome:
        if not isinstance(self.hooks, SongHooks):
            raise Skip("this model works on pixels, and has no VAE")
        if not (rate := self.hooks.sample_rate):
            raise Skip("the files were not found")
        sound = torch.from_numpy(np.concatenate(list(read_blocks(self.item.path, rate)), axis=1))
        returned = self.hooks.through_vae(sound)
        length = min(sound.shape[1], returned.shape[1])
        error = _distance(_spectrum(returned[:, :length]), _spectrum(sound[:, :length]))
        text = f"a test sound returns with its spectrum {error:.0%} off (at most {_VAE_LIMIT:.0%} passes)"
        return Outcome(error <= _VAE_LIMIT, text, {"spectral_error": error, "limit": _VAE_LIMIT})

    def loading(self) -> Outcome:
        if not self.clip:
            raise Skip("the files did not load")
        gc.collect()  # so that the VAE goes before the model comes
        release_memory()
        family = self.family
        # By a new family, since this one may have sized the weights before they were downloaded.
        fit = budget.fit(type(family)(family.settings, family.hardware, family.watch), [self.item])
        torch.manual_seed(0)
        self._model = family.load(fit.recompute)
        if family.hardware.int8:
            quantising.quantise(family, None)
            parameters = list(trainable(self._model).values())
            quantising.check(family, parameters, [self.item], required=family.settings.precision == "int8")
        text = f"training on one {self.clip} is planned at {size(fit.peak)}, of {size(fit.budget)} free"
        return Outcome(True, text, {"planned_bytes": fit.peak, "free_bytes": fit.budget})

    def base_loss(self) -> Outcome:
        loss = self._measured_base().loss
        limit = self.hooks.loss_limit
        zero = self._base_loss_times(0)
        doubt_limit = self.hooks.loss_doubt_limit
        warns = f", and up to {doubt_limit:.0%} warns" if doubt_limit > limit else ""
        text = f"{loss:.4g}, or {loss / zero:.1%} of the loss of predicting zero (at most {limit:.0%} passes{warns})"
        figures = {"loss": loss, "zero_loss": zero, "limit": limit}
        return Outcome(loss <= doubt_limit * zero, text, figures, doubtful=loss > limit * zero)

    def sign(self) -> Outcome:
        loss = self._measured_base().loss
        wrong = self._base_loss_times(-1)
        limits = f"at least {_SIGN_LEAST} passes, and down to {_SIGN_DOUBT_LEAST} warns"
        text = f"the wrong sign gives {wrong / loss:.2f} times the loss ({limits})"
        figures = {"loss": loss, "wrong_sign": wrong, "limit": _SIGN_LEAST}
        return Outcome(wrong >= _SIGN_DOUBT_LEAST * loss, text, figures, doubtful=wrong < _SIGN_LEAST * loss)

    def timestep(self) -> Outcome:
        base = self._measured_base()
        if self.family.settings.objective != "denoising":
            raise Skip("this model predicts tokens, and has no timestep")

        def loss_under(mistake: str) -> float:
            def call(forward: Callable[..., Any], noisy: Tensor, timestep: Any, *others: Any) -> Any:
                return forward(noisy, self.hooks.wrong_timesteps(timestep)[mistake], *others)

            return self._measure(call).loss

        with self.family.evaluating(base=True):
            wrong = {mistake: loss_under(mistake) for mistake in self.hooks.wrong_timesteps(base.arguments[0][1])}
        ratios = ", ".join(f"{loss / base.loss:.2f} if {mistake}" for mistake, loss in wrong.items())
        text = f"a wrong one multiplies the loss by {ratios} (at least {_TIMESTEP_LEAST} passes)"
        figures = {"loss": base.loss, **{mistake.replace(" ", "_"): loss for mistake, loss in wrong.items()}}
        # A wrong timestep that gives no finite loss is worse too.
        passed = np.isfinite(base.loss) and not any(loss < _TIMESTEP_LEAST * base.loss for loss in wrong.values())
        return Outcome(bool(passed), text, figures | {"limit": _TIMESTEP_LEAST})

    @torch.no_grad()
    def tuned_pass(self) -> Outcome:
        base = self._measured_base()
        hardware = self.family.hardware
        error = _distance(self._predictions(base)[0], self.hooks.stock_prediction(*base.arguments[0]))
        # A GPU rounds float32 convolutions to TF32.
        limit = 0.1 if hardware.precision != "fp32" else 1e-3 if hardware.device.type == "cpu" else 1e-2
        stock = f"stock {self.hooks.library} in float32"
        text = f"its output is {error:.1e} from that of {stock} (at most {limit:.0e} passes)"
        return Outcome(error <= limit, text, {"error": error, "limit": limit})

    def steps(self) -> Outcome:
        family = self.family
        self._measured_base()
        assert self._model
        with family.evaluating():
            before = self._measure().loss
        stepper = Stepper(family, self._model, Ranks())
        seconds = []
        scale = _LOSS_SCALE if family.hardware.dtype == torch.float16 else 1
        for step in range(1, STEPS + 1):
            for draw in self._draws:
                family.watch.check()
                began = now()
                stepper.accumulate([draw], self._draws, scale)
                family.hardware.synchronize()
                seconds.append(now() - began)
            if not stepper.update(family.settings.lr, scale).applied:
                return Outcome(False, f"the loss or a gradient of step {step} is not finite")
            family.updated(step)
        self.seconds_per_clip = float(np.median(seconds))  # the first pass is slow, as it finds its kernels and pages
        with family.evaluating():
            self._trained = self._measure()
        after = self._trained.loss
        text = f"{STEPS} steps take the loss from {before:.4g} to {after:.4g} ({after / before - 1:+.2%})"
        return Outcome(after < (1 - _FALL_LEAST) * before, text, {"before": before, "after": after})

    def export(self) -> Outcome:
        if not self._trained:
            raise Skip("no steps were trained")
        base = self._predictions(self._measured_base())
        trained = self._predictions(self._trained)
        if torch.equal(base, trained):
            raise Skip("the steps changed nothing, so an empty file would pass")
        folder = self.folder / "export"
        folder.mkdir()
        self.family.export(folder, STEPS)
        with self.family.exported(folder):
            reloaded = self._predictions(self._measure())
        error = export_check.share_missed(base, trained, reloaded)
        limit = export_check.LIMIT
        text = f"reloaded, the file misses {error:.1%} of what the steps changed (at most {limit:.0%} passes)"
        return Outcome(error <= limit, text, {"error": error, "limit": limit})

    def _measured_base(self) -> Measured:
        if self._model is None:
            raise Skip("the model did not load")
        if self._base is None:
            with self.family.evaluating(base=True):
                self._base = self._measure()
        return self._base

    def _base_loss_times(self, factor: float) -> float:
        """Training's own loss, had the base model's output been multiplied by `factor`. Nothing is computed again."""
        outputs = iter(self._measured_base().outputs)

        def replay(*_: Any) -> Any:
            output = copy.deepcopy(next(outputs))
            self.hooks.prediction(output).mul_(factor)
            return output

        with self.family.evaluating(base=True):
            return self._measure(replay).loss

    def _predictions(self, measured: Measured) -> Tensor:
        return torch.stack([self.hooks.prediction(output).float().cpu() for output in measured.outputs])

    @torch.no_grad()
    def _measure(self, call: Callable[..., Any] = operator.call) -> Measured:
        """Under the weights that are in place. `call` gets the network's forward function, then its arguments."""
        arguments: list[tuple[Any, ...]] = []
        outputs: list[Any] = []

        def recorded(forward: Callable[..., Any], *given: Any) -> Any:
            self.family.watch.check()
            arguments.append(given)
            outputs.append(call(forward, *given))
            return outputs[-1]

        with _intercepted(self.hooks.network, recorded):
            losses = [loss.values.item() for draw in self._draws for loss in self.family.losses([draw])]
        return Measured(fmean(losses), arguments, outputs)


@contextmanager
def _intercepted(network: torch.nn.Module, call: Callable[..., Any]) -> Iterator[None]:
    network.forward = partial(call, network.forward)
    try:
        yield
    finally:
        del network.forward
