"""The checks of `woodshed doctor --model`. Each makes the calls that a run makes, so it meets the same faults."""

import copy
import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from woodshed_schemas.display.units import size
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import Settings

from ..data.draw import Draw
from ..data.songs.audio import read_blocks
from ..families.doctor_hooks import DoctorHooks, SongHooks
from ..families.trainee import Trainee
from ..runtime.hardware import choose, release_memory
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch, now
from ..setup.opening import Opened, open_setup
from ..setup.resolving import resolve
from ..training import export_check
from ..training.loading import load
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

    def __init__(self, settings: Settings, folder: Path, watch: Watch) -> None:
        self.settings = settings
        self.folder = folder
        self.watch = watch
        self.hardware = choose(settings.device, settings.precision)
        self.clip = ""
        self.seconds_per_clip: float | None = None
        self._opened: Opened | None = None
        self._stepper: Stepper | None = None
        self._base: Measured | None = None
        self._trained: Measured | None = None

    @property
    def opened(self) -> Opened:
        if self._opened is None:
            raise Skip("the files did not load")
        return self._opened

    @property
    def hooks(self) -> DoctorHooks[Any, Any]:
        setup = self.opened.setup
        return setup.start.family.doctor(setup.assignment, self.watch)

    @property
    def item(self) -> Item:
        return self.opened.setup.assignment.items[0]

    @property
    def stepper(self) -> Stepper:
        if self._stepper is None:
            raise Skip("the model did not load")
        return self._stepper

    @property
    def trainee(self) -> Trainee[Any, Any]:
        return self.stepper.trainee

    @property
    def _draws(self) -> list[Draw]:
        return [Draw(self.item, position, position, level) for position, level in enumerate(LEVELS)]

    def files(self) -> Outcome:
        setup = resolve(self.settings, self.watch, Ranks())
        self.hardware = setup.start.hardware
        self._opened = open_setup(replace(setup, notes=[]), self.watch, Ranks())  # its notes are about a whole run
        self.hooks.check_weights()
        self.clip = self.hooks.clip
        return Outcome(True, "every part has all of its weights, in the right shapes, and no others")

    def vae(self) -> Outcome:
        if self.settings.medium != "songs":
            raise Skip("this model works on pixels, and has no VAE")
        hooks = self.hooks
        assert isinstance(hooks, SongHooks)
        rate = hooks.sample_rate
        sound = torch.from_numpy(np.concatenate(list(read_blocks(self.item.path, rate)), axis=1))
        returned = hooks.through_vae(sound)
        length = min(sound.shape[1], returned.shape[1])
        error = _distance(_spectrum(returned[:, :length]), _spectrum(sound[:, :length]))
        text = f"a test sound returns with its spectrum {error:.0%} off (at most {_VAE_LIMIT:.0%} passes)"
        return Outcome(error <= _VAE_LIMIT, text, {"spectral_error": error, "limit": _VAE_LIMIT})

    def loading(self) -> Outcome:
        if not self.clip:
            raise Skip("the files did not load")
        gc.collect()  # so that the VAE goes before the model comes
        release_memory()
        self._stepper, fit = load(self.opened, self.opened.setup.fit, self.watch, Ranks())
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
        if not self.hooks.takes_timestep:
            raise Skip("this model predicts tokens, and has no timestep")

        def loss_under(mistake: str) -> float:
            def call(forward: Callable[..., Any], noisy: Tensor, timestep: Any, *others: Any) -> Any:
                return forward(noisy, self.hooks.wrong_timesteps(timestep)[mistake], *others)

            return self._measure(call).loss

        with self.trainee.evaluating(base=True):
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
        hardware = self.trainee.hardware
        error = _distance(self._predictions(base)[0], self.hooks.stock_prediction(*base.arguments[0]))
        # A GPU rounds float32 convolutions to TF32.
        limit = 0.1 if hardware.precision != "fp32" else 1e-3 if hardware.device.type == "cpu" else 1e-2
        stock = f"stock {self.hooks.library} in float32"
        text = f"its output is {error:.1e} from that of {stock} (at most {limit:.0e} passes)"
        return Outcome(error <= limit, text, {"error": error, "limit": limit})

    def steps(self) -> Outcome:
        trainee = self.trainee
        self._measured_base()
        with trainee.evaluating():
            before = self._measure().loss
        stepper = self.stepper
        seconds = []
        scale = _LOSS_SCALE if trainee.hardware.dtype == torch.float16 else 1
        for step in range(1, STEPS + 1):
            for draw in self._draws:
                trainee.watch.check()
                began = now()
                stepper.accumulate([draw], self._draws, scale)
                trainee.hardware.synchronize()
                seconds.append(now() - began)
            if not stepper.update(trainee.settings.lr, scale).applied:
                return Outcome(False, f"the loss or a gradient of step {step} is not finite")
            trainee.updated(step)
        self.seconds_per_clip = float(np.median(seconds))  # the first pass is slow, as it finds its kernels and pages
        with trainee.evaluating():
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
        self.trainee.export(folder, STEPS)
        with self.trainee.exported(folder):
            reloaded = self._predictions(self._measure())
        error = export_check.share_missed(base, trained, reloaded)
        limit = export_check.LIMIT
        text = f"reloaded, the file misses {error:.1%} of what the steps changed (at most {limit:.0%} passes)"
        return Outcome(error <= limit, text, {"error": error, "limit": limit})

    def _measured_base(self) -> Measured:
        if self._base is None:
            with self.trainee.evaluating(base=True):
                self._base = self._measure()
        return self._base

    def _base_loss_times(self, factor: float) -> float:
        """Training's own loss, had the base model's output been multiplied by `factor`. Nothing is computed again."""
        outputs = iter(self._measured_base().outputs)

        def replay(*_: Any) -> Any:
            output = copy.deepcopy(next(outputs))
            self.trainee.prediction(output).mul_(factor)
            return output

        with self.trainee.evaluating(base=True):
            return self._measure(replay).loss

    def _predictions(self, measured: Measured) -> Tensor:
        return torch.stack([self.trainee.prediction(output).float().cpu() for output in measured.outputs])

    @torch.no_grad()
    def _measure(self, call: Callable[..., Any] = operator.call) -> Measured:
        """Under the weights that are in place. `call` gets the network's forward function, then its arguments."""
        arguments: list[tuple[Any, ...]] = []
        outputs: list[Any] = []

        def recorded(forward: Callable[..., Any], *given: Any) -> Any:
            self.trainee.watch.check()
            arguments.append(given)
            outputs.append(call(forward, *given))
            return outputs[-1]

        with _intercepted(self.trainee.in_use, recorded):
            losses = [loss.values.item() for draw in self._draws for loss in self.trainee.losses([draw])]
        return Measured(fmean(losses), arguments, outputs)


@contextmanager
def _intercepted(network: torch.nn.Module, call: Callable[..., Any]) -> Iterator[None]:
    network.forward = partial(call, network.forward)
    try:
        yield
    finally:
        del network.forward
