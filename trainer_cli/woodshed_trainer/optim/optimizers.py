"""An optimizer by name or class path, and its state on disk."""

import importlib
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch.optim import Optimizer

from woodshed_schemas.errors import SettingsError, WoodshedError


@dataclass(frozen=True)
class OptimizerRecipe:
    name: str  # in torch.optim, or the path of a class
    lr: float
    betas: tuple[float, float] | None
    weight_decay: float | None
    arguments: Mapping[str, Any]  # the user's own, which outrank the rest


def optimizer_class(name: str) -> type[Optimizer]:
    found: object
    if "." in name:
        module, _, attribute = name.rpartition(".")
        try:
            found = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError, ValueError) as error:
            raise SettingsError(f"The optimizer {name} can't be imported ({error}); install it.", "optimizer") from None
    else:
        # torch's own Adafactor scales the rate by the weight's size, which all but freezes a LoRA that starts at zero.
        if name.lower() == "adafactor":
            return optimizer_class("transformers.optimization.Adafactor")
        found = next(
            (value for key, value in vars(torch.optim).items() if key.lower() == name.lower() and callable(value)), None
        )
    if not (isinstance(found, type) and issubclass(found, Optimizer)) or found is Optimizer:
        raise SettingsError(f"{name} is not an optimizer; try adamw, adafactor, or a class path.", "optimizer")
    return found


def build(recipe: OptimizerRecipe, parameters: Sequence[torch.nn.Parameter]) -> Optimizer:
    kind = optimizer_class(recipe.name)
    offered = {
        "betas": recipe.betas,
        "weight_decay": recipe.weight_decay,
        "fused": True if kind in (torch.optim.AdamW, torch.optim.Adam) else None,
        "scale_parameter": False,
        "relative_step": False,
    }
    accepted = inspect.signature(kind).parameters
    options = {name: value for name, value in offered.items() if name in accepted and value is not None}
    try:
        return kind(list(parameters), **{"lr": recipe.lr, **options, **recipe.arguments})
    except (TypeError, ValueError, RuntimeError) as error:
        raise SettingsError(f"The optimizer {recipe.name} refuses its arguments: {error}.", "optimizer_args") from None


def state_bytes(recipe: OptimizerRecipe) -> float:
    """State per trained parameter, found by a step on a small matrix; that also tries the settings early."""
    parameter = torch.nn.Parameter(torch.ones(64, 256))
    parameter.grad = torch.ones_like(parameter)
    optimizer = build(recipe, [parameter])
    try:
        optimizer.step()
    except TypeError:
        raise SettingsError(f"The optimizer {recipe.name} needs a closure; choose another.", "optimizer") from None
    except Exception:  # one that runs only on a GPU
        return 8
    return (
        sum(value.nbytes for value in optimizer.state[parameter].values() if torch.is_tensor(value)) / parameter.numel()
    )


def save(optimizer: Optimizer, path: Path) -> None:
    if path.suffix == ".bin":
        torch.save(optimizer.state_dict(), path)
        return
    tensors: dict[str, torch.Tensor] = {}

    def outline(value: Any) -> Any:
        """As JSON, with each container's kind kept and each tensor replaced by its name."""
        if torch.is_tensor(value):
            tensors[str(len(tensors))] = value.detach().contiguous()
            return {"tensor": str(len(tensors) - 1)}
        if isinstance(value, dict):
            return {"dict": [[key, outline(inner)] for key, inner in value.items()]}
        if isinstance(value, list | tuple):
            return {"tuple" if isinstance(value, tuple) else "list": [outline(inner) for inner in value]}
        return value

    text = json.dumps(outline(optimizer.state_dict()))
    save_file(tensors, path, {"outline": text})


def _read(path: Path) -> dict[str, Any]:
    if path.suffix == ".bin":
        return torch.load(path, map_location="cpu", weights_only=True)
    with safe_open(path, "pt") as file:

        def filled(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            ((kind, inner),) = value.items()
            if kind == "tensor":
                return file.get_tensor(inner).clone()
            if kind == "dict":
                return {key: filled(item) for key, item in inner}
            return (tuple if kind == "tuple" else list)(filled(item) for item in inner)

        return filled(json.loads(file.metadata()["outline"]))


def restore(optimizer: Optimizer, path: Path, *, keep_settings: bool) -> None:
    """Load the saved state. With `keep_settings`, the optimizer's present hyperparameters stay."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    try:
        saved = _read(path)
        if sum(len(group["params"]) for group in saved["param_groups"]) != len(parameters):
            raise ValueError("it is for another number of tensors")
        for index, state in saved["state"].items():
            parameter = parameters[index]
            if "exp_avg" in state and state["exp_avg"].shape != parameter.shape:
                raise ValueError("its tensors have other shapes")
            for name, value in state.items():
                # A fused step walks memory in order, so state must be laid out as its parameter is.
                if torch.is_tensor(value) and value.shape == parameter.shape and value.stride() != parameter.stride():
                    state[name] = torch.empty_like(parameter, dtype=value.dtype, device="cpu").copy_(value)
        if keep_settings:
            saved["param_groups"] = optimizer.state_dict()["param_groups"]
        optimizer.load_state_dict(saved)
    except Exception as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise WoodshedError(f"The optimizer's state in {path} can't be used ({cause}); train a new run.") from error
