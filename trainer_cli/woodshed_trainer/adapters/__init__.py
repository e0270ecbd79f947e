"""Every kind of adapter, for any model made of Linear and Conv1d layers.

    layers = choose({official(name): layer for name, layer in adaptable(model).items()}, include, exclude)
    adapters = attach(layers, Recipe("lora", rank=8, alpha=8))  # after `frozen.fill`; a layer is still `layer(x)`
    model.train()                                   # dropout follows the model's mode

Layers go by the family's official names throughout. A layer's tensors are named as in `kinds`.
"""

from .bases import leading_bases, random_bases
from .choice import adaptable, choose
from .group import Adapters, Weights, attach, playing
from .kinds import Recipe, Tensors, activation_bytes, fits, flops, parameter_count, shapes, sides
from .layer import Adapter, Layer

__all__ = [
    "Adapter", "Adapters", "Layer", "Recipe", "Tensors", "Weights", "activation_bytes", "adaptable", "attach",
    "choose", "fits", "flops", "leading_bases", "parameter_count", "playing", "random_bases", "shapes", "sides",
]  # fmt: skip
