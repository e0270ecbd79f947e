"""The adapters of a whole model."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch

from woodshed_schemas.errors import SettingsError

from .bases import leading_bases
from .kinds import BASES, Recipe, Tensors, initial
from .layer import Adapter, Layer, swap

Weights = Mapping[str, Tensors]  # by the layer's name


@dataclass(frozen=True)
class Adapters:
    layers: Mapping[str, Layer]
    modules: Mapping[str, Adapter]  # each is also its layer's `adapter`, so the model's parameters include theirs

    def weights(self, *, bases: bool = False) -> dict[str, Tensors]:
        """The trained tensors on the CPU, without the scale; with `bases`, U and V too."""
        return {
            name: {key: t.detach().cpu() for key, t in module.tensors().items() if bases or key not in BASES}
            for name, module in self.modules.items()
        }

    def load(self, weights: Weights, source: object, argument: str = "adapter") -> None:
        """Copy in the trained tensors, which must be exactly those that are here. `source` names the file."""
        wanted = {f"{name}.{key}": p for name, m in self.modules.items() for key, p in m.named_parameters()}
        given = {f"{name}.{key}": t for name, own in weights.items() for key, t in own.items() if key not in BASES}
        for key in sorted(wanted.keys() | given.keys()):
            if key not in given:
                problem = f"it lacks {key}"
            elif key not in wanted:
                problem = f"it also has {key}"
            elif given[key].shape != wanted[key].shape:
                problem = f"its {key} is {list(given[key].shape)}, not {list(wanted[key].shape)}"
            elif not given[key].isfinite().all():
                raise SettingsError(f"The adapter {source} has values that are not finite; use another.", argument)
            else:
                continue
            raise SettingsError(
                f"The adapter {source} does not fit ({problem}); use the model, kind, rank and layers that made it.",
                argument,
            )
        with torch.no_grad():
            for key, parameter in wanted.items():
                parameter.copy_(given[key])

    def set_strength(self, strength: float) -> None:
        """Multiplies the low-rank change. Magnitudes apply in full at any strength but 0, which is the base."""
        for module in self.modules.values():
            module.strength = strength

    def disabled(self) -> AbstractContextManager[None]:
        """Within this, the model is the base model."""
        return playing(self.layers, {})

    @torch.no_grad()
    def change(self, name: str) -> torch.Tensor:
        """What the adapter adds to that layer's weight, as a float32 matrix of out by in."""
        return self.modules[name].change(self.layers[name].weight)


def attach(layers: Mapping[str, Layer], recipe: Recipe, bases: Weights | None = None) -> Adapters:
    """Adapt these frozen layers in place, with new float32 parameters that change nothing yet.

    For the -xs kinds pass `bases` from `leading_bases`; without, they are computed from the layers as they are.
    """
    if recipe.needs_bases and bases is None:
        bases = leading_bases({name: layer.weight for name, layer in layers.items()}, recipe.rank)
    modules = {}
    for name, layer in layers.items():
        tensors = initial(recipe, layer.weight) | (bases[name] if recipe.needs_bases and bases else {})
        modules[name] = Adapter(tensors, recipe.scale, recipe.dropout)
        swap(layer, modules[name])
    return Adapters(layers, modules)


@contextmanager
def playing(layers: Mapping[str, Layer], modules: Mapping[str, Adapter], strength: float = 1) -> Iterator[None]:
    """Within this, `layers` carry these adapters, such as a file's, and no others. Theirs are put back after."""
    previous = {}
    try:
        for module in modules.values():
            module.strength = strength
        for name, layer in layers.items():
            if name in modules or hasattr(layer, "adapter"):
                previous[name] = swap(layer, modules.get(name))
        yield
    finally:
        for name, adapter in previous.items():
            swap(layers[name], adapter)
