"""One clip's training loss. Counts come from the masks on the CPU, so a GPU is never waited for."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from woodshed_schemas.settings import StableAudioSettings

from ...diffusion.objectives import Objective, alpha_sigma, noised_and_target
from ...runtime.hardware import Hardware
from ..trainee import Loss
from .model import Condition, Network


@dataclass(frozen=True)
class Clip:
    """With attention masking, padding has no effect on any valid frame, so it is left off altogether."""

    latents: Tensor  # [frames, channels]
    valid: int  # the frames after these are padding
    kept: Tensor  # [frames], the inpainting mask
    text: Tensor | None  # [tokens, width]; None where the prompt is dropped
    seconds: float

    def condition(self, hardware: Hardware) -> Condition:
        given = None
        if self.kept.any():
            mask = self.kept[:, None].float()
            given = hardware.put(torch.cat([mask, self.latents * mask], 1))
        text = None if self.text is None else hardware.put(self.text)
        return Condition(text, self.seconds, given)


@dataclass(frozen=True)
class Weighting:
    """How much each frame counts in the loss."""

    padding_masked: bool  # whether attention is kept from the padding
    given_weight: float  # of the frames that were given, beside 1 for those to be generated
    normalization: str  # over what the target's variance is taken, or `none`
    variance_eps: float

    @classmethod
    def of(cls, settings: StableAudioSettings) -> Self:
        return cls(
            settings.mask_padding_attention,
            settings.mask_loss_weight,
            settings.loss_normalization,
            settings.loss_norm_eps,
        )


def _variance(target: Tensor, signal: Tensor, normalization: str) -> Tensor:
    if normalization == "timestep":
        return target.var(1, correction=0, keepdim=True)
    return target[signal].var(0 if normalization == "sample_channel" else None, correction=0, keepdim=True)


def clip_loss(
    network: Network,
    clip: Clip,
    noise: Tensor,
    t: float,
    objective: Objective,
    weighting: Weighting,
    hardware: Hardware,
) -> Loss:
    noised, target = noised_and_target(clip.latents, noise, t, objective)
    valid = torch.arange(len(target)) < clip.valid
    signal = valid & ~clip.kept
    context = valid & clip.kept
    masked = weighting.padding_masked
    weight = weighting.given_weight

    # Every figure is a weighted sum of the frames' errors: one row of weights each.
    parts = torch.stack([signal, ~signal, context & masked & (weight > 0), valid]).float()
    if masked:
        parts = parts / parts.sum(1, keepdim=True).clamp(min=1)
        total = parts[0] + weight * parts[2]
    else:
        total = parts[0] + weight * parts[1]
        total = total / total.sum().clamp(min=1e-8)
        parts = parts / parts.sum(1, keepdim=True).clamp(min=1)
    scale = torch.ones(len(target), 1)
    if weighting.normalization != "none" and signal.any():
        variance = _variance(target, signal, weighting.normalization) + weighting.variance_eps
        scale = torch.where(signal[:, None], 1 / variance, 1)

    output = network(hardware.put(noised), t, clip.condition(hardware))
    raw = (output.float() - hardware.put(target)).square()
    errors = (raw * hardware.put(scale)).mean(1)
    parts = hardware.put(parts)
    means = (parts[:3] * errors.detach()).sum(1)
    shown = signal if masked and signal.any() else slice(None)
    return Loss(
        values=(hardware.put(total) * errors).sum()[None],
        levels=hardware.put(alpha_sigma(t, objective)[1][None]),
        errors=(parts[3] * raw.detach().mean(1)).sum()[None],
        metrics={
            "mse_signal": means[0],
            "mse_masked_loss": means[1],
            "mse_context_loss": means[2],
            "std_data": hardware.put(clip.latents[shown].std()),
            "std_targets": hardware.put(target[shown].std()),
        },
    )
