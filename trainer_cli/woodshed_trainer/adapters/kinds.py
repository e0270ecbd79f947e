"""What each kind of adapter consists of, how it starts, and what it costs.

With W the frozen weight as [out, in] and Z = W + strength * scale * change, a layer's tensors are:

    lora_A, lora_B                  change = B A
    M_xs, with the frozen U and V   change = U M Vᵀ
    lokr_w1, lokr_w2                change = kron(w1, w2); a large w2 is lokr_w2_a times lokr_w2_b
    magnitude_r                     the rows of Z are normalised and given these lengths,
    magnitude_c                     and then the columns of that
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Shape = Sequence[int]  # of a layer's weight
BASES = ("U", "V")
_MAGNITUDES = {"dora": "r", "dora-rows": "r", "dora-cols": "c", "bora": "rc"}
_RANDOM = ("lora_A", "lokr_w1", "lokr_w2_a")  # the other factors start at zero, and so does the change


@dataclass(frozen=True)
class Recipe:
    kind: str
    rank: int
    alpha: float
    dropout: float = 0
    lokr_factor: int = 8

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    @property
    def needs_bases(self) -> bool:
        return self.kind.endswith("-xs")

    @property
    def magnitudes(self) -> str:
        """r for rows, c for columns."""
        return _MAGNITUDES.get(self.kind.removesuffix("-xs"), "")


def sides(weight: Shape) -> tuple[int, int]:
    """Out and in; a kernel's taps count as inputs."""
    return weight[0], math.prod(weight[1:])


def shapes(recipe: Recipe, weight: Shape) -> dict[str, tuple[int, ...]]:
    """The trained tensors of one layer."""
    out, inputs = sides(weight)
    rank = recipe.rank
    found: dict[str, tuple[int, ...]]
    if recipe.kind == "lokr":  # split as LyCORIS and PEFT split it, so that both can load it
        from peft.tuners.lokr.layer import factorization  # it brings all of transformers, which takes seconds

        (small_out, large_out), (small_in, large_in) = (factorization(n, recipe.lokr_factor) for n in weight[:2])
        found = {"lokr_w1": (small_out, small_in)}
        if rank < max(large_out, large_in) / 2:
            found |= {"lokr_w2_a": (large_out, rank), "lokr_w2_b": (rank, inputs // small_in)}
        else:
            found |= {"lokr_w2": (large_out, inputs // small_in)}
    elif recipe.needs_bases:
        found = {"M_xs": (rank, rank)}
    else:
        found = {"lora_A": (rank, inputs), "lora_B": (out, rank)}
    return found | {f"magnitude_{axis}": (out if axis == "r" else inputs,) for axis in recipe.magnitudes}


def fits(tensors: Tensors, weight: Shape) -> bool:
    """Whether these are all the tensors of a LoRA or a LoKr of any rank, with any magnitudes, for this weight."""
    out, inputs = sides(weight)
    given = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if any(given.pop(name, (side,)) != (side,) for name, side in (("magnitude_r", out), ("magnitude_c", inputs))):
        return False
    match given.pop("lokr_w1", None), [shape for _, shape in sorted(given.items())], sorted(given):
        case None, [(rank, columns), (rows, same)], ["lora_A", "lora_B"]:
            return rank == same > 0 and (rows, columns) == (out, inputs)
        case (high, wide), [(rows, columns)], ["lokr_w2"]:
            return (high * rows, wide * columns) == (out, inputs)
        case (high, wide), [(rows, rank), (same, columns)], ["lokr_w2_a", "lokr_w2_b"]:
            return rank == same > 0 and (high * rows, wide * columns) == (out, inputs)
    return False


def initial(recipe: Recipe, weight: Tensor) -> Tensors:
    """Tensors that change nothing. They come from the CPU's global generator, so every device starts alike."""
    tensors = {}
    for name, shape in shapes(recipe, weight.shape).items():
        if name.startswith("magnitude"):
            tensors[name] = weight.flatten(1).float().norm(dim=1 if name == "magnitude_r" else 0)
        elif name in _RANDOM:
            tensors[name] = torch.empty(shape).uniform_(-(shape[1] ** -0.5), shape[1] ** -0.5)
        else:
            tensors[name] = torch.zeros(shape)
    return tensors


def parameter_count(recipe: Recipe, weights: Iterable[Shape]) -> int:
    return sum(math.prod(shape) for weight in weights for shape in shapes(recipe, weight).values())


def activation_bytes(recipe: Recipe, weight: Shape, tokens: int, itemsize: int = 4) -> int:
    """What one adapted layer keeps for the backward pass, besides its input.

    It keeps that too (`tokens * in * itemsize`), which a frozen layer does not; layers that read one tensor,
    such as q, k and v, share it.
    """
    out, inputs = sides(weight)
    own = shapes(recipe, weight)
    if recipe.kind == "lokr":
        small_out, small_in = own["lokr_w1"]
        inner = (small_in + small_out) * recipe.rank if "lokr_w2_a" in own else small_in * own["lokr_w2"][0]
        return tokens * inner * itemsize
    per_token = recipe.rank + out * ("r" in recipe.magnitudes) + inputs * ("c" in recipe.magnitudes)
    factors = out + 2 * out * ("r" in recipe.magnitudes) + 2 * inputs * ("c" in recipe.magnitudes)
    return tokens * per_token * itemsize + factors * recipe.rank * 4


def flops(recipe: Recipe, weight: Shape, tokens: int) -> float:
    """The arithmetic that one adapter adds to a forward and backward pass."""
    out, inputs = sides(weight)
    own = shapes(recipe, weight)
    if recipe.kind == "lokr":
        return 6.0 * tokens * max(own["lokr_w1"]) * sum(math.prod(s) for name, s in own.items() if "w2" in name)
    return 6.0 * tokens * recipe.rank * (out + inputs) + 4.0 * recipe.rank * out * inputs * len(recipe.magnitudes)
