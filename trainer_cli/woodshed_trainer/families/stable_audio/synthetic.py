"""Random weights, on which a slice of the model is timed."""

import torch
from torch import Tensor, nn


def random_weights(model: nn.Module, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
    """For a model with none. They keep its signals near unit size."""
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for name, weight in model.state_dict().items():
        if name.endswith(("gamma", "alpha", "weight_g", "scale", "running_std")):
            weights[name] = torch.ones(weight.shape, dtype=dtype)
        else:
            spread = weight[0].numel() ** -0.5 if "weight" in name and weight.ndim > 1 else 0.1
            weights[name] = torch.empty(weight.shape).uniform_(-spread, spread, generator=generator).to(dtype)
    return weights
