"""What the model is given and what it should answer. `t` is a number, or broadcasts against the clips."""

import math
from typing import Literal

import torch
from torch import Tensor

Objective = Literal["rectified_flow", "rf_denoiser", "v"]


def alpha_sigma(t: Tensor | float, objective: Objective = "rectified_flow") -> tuple[Tensor, Tensor]:
    """The weights of the clip and of the noise. Liu et al. (2022) for flow; Salimans and Ho (2022) for v."""
    t = torch.as_tensor(t)
    return (torch.cos(t * math.pi / 2), torch.sin(t * math.pi / 2)) if objective == "v" else (1 - t, t)


def noised_and_target(
    clean: Tensor, noise: Tensor, t: Tensor | float, objective: Objective = "rectified_flow"
) -> tuple[Tensor, Tensor]:
    """The model's input, and its ideal output."""
    alpha, sigma = alpha_sigma(t, objective)
    return alpha * clean + sigma * noise, (alpha * noise - sigma * clean if objective == "v" else noise - clean)


def denoised(noised: Tensor, output: Tensor, t: Tensor | float, objective: Objective = "rectified_flow") -> Tensor:
    """The clean clip that a model's output implies."""
    alpha, sigma = alpha_sigma(t, objective)
    return (alpha * noised if objective == "v" else noised) - sigma * output
