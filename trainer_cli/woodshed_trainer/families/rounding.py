"""Playing in int8, where that is faster and the model's own weights bear it."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import setting

from ..modeling import products, rates
from ..runtime.hardware import Hardware
from ..runtime.watch import Watch
from ..storage.cache import Cache
from .rig import Rig

M = TypeVar("M")

MOST_ERROR = 0.1  # of the exact output's length, which is a cosine of 0.995
CHECK_TIMESTEP = 0.7
CHECK_PROMPT = "a band playing a song, with drums, bass, guitars and a singer"


def for_playing(hardware: Hardware, precision: str, width: int) -> Hardware:
    """On a CPU, auto takes int8 where it measures faster. `rounded` then checks it."""
    chosen = rates.for_sampling(hardware, precision, width)
    measured = precision == "auto" and hardware.device.type == "cpu" and width >= rates.NARROWEST_MODEL
    return replace(chosen, int8=True) if measured and rates.at_full_width().int8_pays else chosen


def decoding_passes(decoder_flops: float, pass_flops: float, hardware: Hardware) -> float:
    """Decoding's time in passes of the network. It gains nothing from int8."""
    return decoder_flops / pass_flops * (max(1, rates.speedups().int8) if hardware.int8_products else 1)


@dataclass(frozen=True)
class Rounded(Generic[M]):
    """A loaded model, and what int8 does to it."""

    model: M
    error: float | None = None  # None where int8 was not tried
    in_int8: bool = False

    def tell(self, name: str, watch: Watch) -> None:
        if self.error is None:
            return
        found = f"In int8, the {name}'s output is {self.error:.1%} from the exact one"
        exact = setting("precision", "fp32")
        if not self.in_int8:
            watch.note(f"{found}, which is too far, so it plays without int8.")
        elif self.error > MOST_ERROR:
            watch.warn(f"{found}, which may be heard; " + exact + " is exact.")
        else:
            watch.note(f"{found}, so it plays in int8; " + exact + " is exact.")


def rounded(
    model: M,
    blocks: Iterable[nn.Module],
    prepare_check: Callable[[], Callable[[], Tensor]],
    identity: Hashable,
    rig: Rig,
    *,
    required: bool,
    compiled: bool = False,
) -> Rounded[M]:
    """Put the blocks in int8 if the hardware says so, unless the output strays too far and int8 is not `required`.

    `prepare_check` gives the model's pass on a fixed input. One that depended on the request could make a warm take
    differ from a cold one. So the error is measured once for each `identity` of the weights, and kept in the cache.
    `compiled` asks for our own kernels' weights even where the library multiplies many rows faster.
    """
    hardware = rig.hardware
    watch = rig.watch
    if not hardware.int8:
        return Rounded(model)
    layers = products.frozen_layers(blocks)
    cache = Cache(None, watch)
    compiled = compiled or products.suits_kernel(layers.values())
    entry = cache.entry("int8-checks", repr(identity), repr(hardware), compiled, torch.__version__)
    error = entry.read("error").item() if entry.is_whole() else None
    if error is not None and error > MOST_ERROR and not required:
        return Rounded(model, error)
    # It may need other parts, which have to go before the rounded weights fill the memory.
    output = prepare_check() if error is None else None
    if output and not rig.shelf.keeps:
        rig.shelf.clear()
    for done, layer in enumerate(layers.values()):
        watch.phase("load", done, len(layers), "rounding the weights to int8")
        watch.check()
        products.quantise(layer, compiled, cache)
    if error is None:
        assert output
        error = _error(layers, output, hardware, watch)
        with suppress(OSError, WoodshedError):  # only the next start is slower
            entry.path.parent.mkdir(parents=True, exist_ok=True)
            entry.write({"error": torch.tensor([error], dtype=torch.float64)}, "the check of int8")
    if error <= MOST_ERROR or required:
        return Rounded(model, error, in_int8=True)
    for layer in layers.values():
        layer.int8 = None
        layer.resident = True
    return Rounded(model, error)


@torch.no_grad()
def _error(
    layers: dict[str, products.FrozenLinear], output: Callable[[], Tensor], hardware: Hardware, watch: Watch
) -> float:
    """Relative to the exact output, and 1 if either is not finite."""
    watch.phase("check", 0, 1, "int8 against fp32")
    with products.unquantised(layers):
        exact = output().float()
    watch.check()
    with hardware.autocast():
        narrow = output().float()
    watch.phase("check", 1, 1, "int8 against fp32")
    return ((narrow - exact).norm() / exact.norm()).nan_to_num(1, posinf=1).item()
