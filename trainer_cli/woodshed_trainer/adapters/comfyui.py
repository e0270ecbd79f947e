"""One layer's adapter in the form that ComfyUI applies, and back."""

import torch
from torch import Tensor

from .kinds import Tensors
from .layer import Adapter


def needs_weight(adapter: Adapter) -> bool:
    """Trained lengths are relative to the base weight, so only with it can they be put in another form."""
    return any(name.startswith("magnitude") for name in adapter.tensors())


def whole_change(change: Tensor) -> Tensors:
    """Any change as a LoRA: itself times the identity of its shorter side."""
    identity = torch.eye(min(change.shape))
    return (
        {"lora_A": identity, "lora_B": change}
        if len(change) > len(identity)
        else {"lora_A": change, "lora_B": identity}
    )


def comfyui_gain(adapter: Adapter, weight: Tensor) -> Tensor:
    """ComfyUI divides a row by the norm that it had before the change; DoRA, by the norm that it has after."""
    base = weight.detach().cpu().flatten(1).float()
    before = base.norm(dim=1)
    after = (base + torch.mm(*adapter.factors()).detach()).norm(dim=1)
    return (before + torch.finfo(torch.float32).eps) / (after + 1e-12)


def with_lengths(adapter: Adapter, weight: Tensor, *, compact: bool) -> Tensors:
    """An adapter that has trained lengths, as a `diff`; or if `compact` and they are of rows, with a `dora_scale`.

    ComfyUI's pull request 15458 changes the norm that `dora_scale` is divided by, so no value of it is right for
    both versions. A `diff` is, but it is as large as the weight.
    """
    own = adapter.tensors()
    if "magnitude_c" in own or not compact:
        return {"diff": adapter.change(weight).view(weight.shape)}
    up, down = adapter.factors()
    lengths = own["magnitude_r"] * comfyui_gain(adapter, weight)
    return {"lora_A": down, "lora_B": up, "dora_scale": lengths.view(-1, *[1] * (weight.ndim - 1))}


def assembled(tensors: Tensors, scale: float) -> Adapter:
    """The adapter that a file's tensors make, which may be in ComfyUI's or LyCORIS's forms."""
    own = dict(tensors)
    if "diff" in own:
        own |= whole_change(own.pop("diff").flatten(1))
    if "lokr_w1_a" in own:
        own["lokr_w1"] = own.pop("lokr_w1_a") @ own.pop("lokr_w1_b")
    if "dora_scale" in own:
        lengths = own.pop("dora_scale")
        own["magnitude_c" if lengths.ndim > 1 and len(lengths) == 1 else "magnitude_r"] = lengths
    return Adapter({key: t.flatten() if "magnitude" in key else t.flatten(1) for key, t in own.items()}, scale)
