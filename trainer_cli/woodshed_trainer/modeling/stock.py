"""A library's own model, in float32 on the CPU, to compare a tuned one with. It shares no code with `frozen.fill`."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from .mapped import release_pages


def stream(model: nn.Module, stored: Callable[[str], Tensor], between: Callable[[], None]) -> None:
    """Fill a model that was built within `frozen.empty`, from the mapped weight that `stored` has for each name.

    A Linear weight is read only for its product, so even a model larger than memory runs beside the tuned one.
    `between` is called before each product, and may raise.
    """

    def linear(layer: nn.Linear, name: str, x: Tensor) -> Tensor:
        between()
        weight = stored(name)
        product = functional.linear(x, weight.float(), layer.bias)
        release_pages(weight)
        return product

    layers = {f"{name}.weight": layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    held = {name: stored(name).float() for name, _ in model.named_parameters() if name not in layers}
    model.requires_grad_(False).eval().load_state_dict(held, strict=False, assign=True)
    for name, layer in layers.items():
        layer.forward = partial(linear, layer, name)  # type: ignore[method-assign]
