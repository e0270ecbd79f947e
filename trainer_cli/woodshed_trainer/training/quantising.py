"""Putting a loaded model's frozen products in int8, as far as its own gradient allows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.items import Item

from ..data.draw import Draw
from ..families.trainee import Trainee
from ..modeling import products
from ..modeling.int8 import Int8Weight
from ..modeling.products import FrozenLinear
from ..modeling.timing import CHECK_SECONDS
from ..state.checkpoints import Dtypes
from ..storage.cache import Cache

LEAST_COSINE = 0.98
_LEVEL = 0.7
_WIDE_SHARES = (1 / 8, 1 / 4, 1 / 2)  # of the layers, tried in turn

Layers = Mapping[str, FrozenLinear]


def quantise(trainee: Trainee[Any, Any], dtypes: Dtypes) -> None:
    """The layers that passed the check, or all. The rest take no more memory, being mapped in for each use."""
    layers = products.frozen_layers(trainee.blocks())
    for layer in layers.values():
        layer.resident = False
    chosen = list(layers) if dtypes.int8_layers is None else dtypes.int8_layers
    cache = Cache(trainee.settings.cache, trainee.watch)
    for done, name in enumerate(chosen):
        trainee.watch.phase("load", done, len(chosen), "rounding the weights to int8")
        trainee.watch.check()
        products.quantise(layers[name], dtypes.compiled, cache)


def check(
    trainee: Trainee[Any, Any], parameters: Sequence[Tensor], items: Sequence[Item], *, required: bool
) -> list[str]:
    """Widen the worst layers until the gradient agrees with the exact one, and return those that stay in int8.

    If half of them are not enough, all are widened, unless int8 is `required`.
    """
    layers = products.frozen_layers(trainee.blocks())
    item = max(items, key=lambda item: item.seconds or 0)
    draw = Draw(item, seed=0, position=0, timestep=_LEVEL, most_seconds=CHECK_SECONDS)
    gradient = partial(_gpu_gradient if trainee.hardware.int8_storage else _gradient, trainee, parameters, draw)
    trainee.watch.phase("check", 0, 1, "int8 against fp32")
    with trainee.in_fp32(), products.unquantised(layers):
        exact = gradient()
    cosine = _cosine(gradient(), exact)
    if cosine < LEAST_COSINE:
        for _ in widening(trainee, gradient):
            cosine = _cosine(gradient(), exact)
            if cosine >= LEAST_COSINE:
                break
    trainee.watch.phase("check", 1, 1, "int8 against fp32")

    kept = [name for name, layer in layers.items() if layer.int8]
    found = (
        f"With {len(kept)} of {len(layers)} layers in int8, the gradient on a clip of {item.name} "
        f"has a cosine of {cosine:.3f} with the exact one"
    )
    if cosine >= LEAST_COSINE:
        trainee.watch.note(f"{found}.")
    elif required:
        trainee.watch.warn(
            f"{found}, below {LEAST_COSINE}; it may learn less than with " + setting("precision", "auto") + "."
        )
    else:
        instead = f"{trainee.hardware.float_precision} instead"
        if trainee.hardware.int8_storage:
            instead += ", and fetches each weight from main memory as it is needed, which is slower"
        trainee.watch.note(f"{found}, below {LEAST_COSINE}, so this run uses {instead}.")
        for layer in layers.values():
            layer.int8 = None
        return []
    return kept


def widening(trainee: Trainee[Any, Any], work: Callable[[], object]) -> Iterator[None]:
    """Take ever more layers out of int8, beginning with those that round worst in `work`. Yields after each share."""
    layers = {name: layer for name, layer in products.frozen_layers(trainee.blocks()).items() if layer.int8}
    with _recording_errors(layers) as errors, trainee.in_fp32(), products.unquantised(layers):
        work()
    worst_first = sorted(layers, key=lambda name: -sum(errors[name].values()))
    for share in _WIDE_SHARES:
        for name in worst_first[: math.ceil(share * len(layers))]:
            layers[name].int8 = None
        yield


def _gradient(trainee: Trainee[Any, Any], parameters: Sequence[Tensor], draw: Draw) -> Tensor:
    """The same adapter dropout is drawn each time, and the parameters' own gradients are left alone."""
    trainee.watch.check()
    torch.manual_seed(draw.seed)
    (loss,) = trainee.losses([draw])
    gradients = torch.autograd.grad(loss.values.sum(), parameters, materialize_grads=True)
    return torch.cat([gradient.flatten().cpu() for gradient in gradients])


def _gpu_gradient(trainee: Trainee[Any, Any], parameters: Sequence[Tensor], draw: Draw) -> Tensor:
    """In fp32, since an unscaled gradient vanishes in fp16. Main memory keeps its unplanned activations."""
    with trainee.in_fp32(), torch.autograd.graph.save_on_cpu():
        return _gradient(trainee, parameters, draw)


def _cosine(rounded: Tensor, exact: Tensor) -> float:
    """0 if either is not finite. The sums are in chunks, since float32 loses the fourth digit over millions."""
    sums = torch.zeros(2, 2, dtype=torch.float64)
    for chunks in zip(rounded.split(2**20), exact.split(2**20), strict=True):
        pair = torch.stack(chunks).double()
        sums += pair @ pair.T
    return (sums[0, 1] / sums.diagonal().prod().sqrt()).nan_to_num(0).item()


@contextmanager
def _recording_errors(layers: Layers) -> Iterator[dict[str, dict[str, float]]]:
    """Each layer's squared relative error in int8, by direction, on the input and the gradient that it meets."""
    errors: dict[str, dict[str, float]] = {name: {} for name in layers}

    def keep(name: str, direction: str, rounded: Tensor, exact: Tensor) -> None:
        """Not a sum: a recomputed block runs forward twice, and the memory on offer must not sway the choice."""
        errors[name][direction] = ((rounded - exact).square().sum() / exact.square().sum()).nan_to_num(0).item()

    def record(name: str, weight: Int8Weight, layer: FrozenLinear, inputs: tuple[Tensor], output: Tensor) -> None:
        def record_backward(gradient: Tensor) -> None:
            exact = products.product(gradient, layer.weight.T, resident=False)
            keep(name, "backward", weight.backward(gradient), exact)

        x = inputs[0].detach()
        keep(name, "forward", weight.forward(x), products.product(x, layer.weight, resident=False))
        if output.requires_grad:
            output.register_hook(record_backward)

    with ExitStack() as hooks:
        for name, layer in layers.items():
            assert layer.int8
            hooks.enter_context(layer.register_forward_hook(partial(record, name, layer.int8)))
        yield errors
