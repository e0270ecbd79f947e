"""The kernels that a GPU is asked to launch for one 60 s clip, beside stock's. Exits with 1 unless ours are fewer.

A large card is bound by their number, which depends on a model's depth and not on its width. So the models are as deep
as the real ones and narrow, and run on the tests' pretend device. An operator counts as one kernel, a view or an
allocation as none, and torch's attention and norm as one each way. The optimizer is left out. DoRA's gains count,
though they are shared by all the clips of an update. As on a large card, neither side recomputes a block.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

import peft
import stable_audio_weights
import torch
from diffusers import AceStepTransformer1DModel, StableAudio3DiTModel
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from tests.trainer.devices.pretend_device import NAME
from woodshed_schemas.settings import AceStepSettings, StableAudioSettings
from woodshed_trainer.adapters.gains import Gains
from woodshed_trainer.families.acestep import miniature, synthetic
from woodshed_trainer.families.acestep import trainee as acestep
from woodshed_trainer.families.acestep.locating import locate as locate_acestep
from woodshed_trainer.families.stable_audio import trainee as stable_audio
from woodshed_trainer.families.stable_audio.locating import locate
from woodshed_trainer.families.stable_audio.model import Condition
from woodshed_trainer.runtime import hardware
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache

CARD = hardware.Hardware(torch.device(NAME, 0), torch.bfloat16)
_STOCK_LORA = {"targets": ("attention",), "rank": 64, "dropout": 0.1}
_ACESTEP_FRAMES = 1500
_STABLE_AUDIO_FRAMES = 646
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "detach")

Clip = Callable[[], None]


class Counter(TorchDispatchMode):
    launches = 0

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = operator(*arguments, **(options or {}))
        on_card = any(isinstance(leaf, Tensor) and not leaf.is_cpu for leaf in tree_leaves(result))
        if on_card and not operator.is_view and not operator.__name__.startswith(_NO_KERNEL):
            Counter.launches += 1
        return result


class _Fused(torch.autograd.Function):
    """Stands for a fused kernel, which the pretend device would take apart. Only its result's shape is right."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return inputs[0].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        inputs = ctx.saved_tensors
        Counter.launches += 1
        with _disable_current_modes():
            return tuple(torch.zeros_like(each) for each in inputs)


def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
    return _Fused.apply(*(x.to(CARD.dtype) for x in (query, key, value)))


def _norm(x: Tensor, shape: Any, weight: Tensor, eps: float) -> Tensor:
    return _Fused.apply(x, weight)


def _random(*shape: int) -> Tensor:
    return torch.randn(shape).to(CARD.device)


def _clip(forward: Callable[[], Tensor]) -> None:
    with CARD.autocast():
        predicted = forward()
    predicted.float().square().mean().backward()


def _with_gains(model: nn.Module, forward: Callable[[], Tensor]) -> Clip:
    gains = Gains(model.train())

    def clip() -> None:
        with gains.held():
            _clip(forward)
        gains.settle()

    return clip


def acestep_clips(folder: Path) -> tuple[Clip, Clip]:
    variant = miniature.MINIATURE.variant | {"num_hidden_layers": 24, "sliding_window": 128}
    path = synthetic.write_checkpoint(folder, replace(miniature.MINIATURE, variant=variant))
    settings = AceStepSettings(family="acestep", data=folder, model=str(path), **_STOCK_LORA)
    found = locate_acestep(str(path), Watch()).layout
    ours = acestep.adapted(found, settings, CARD, Watch(), None).model
    noisy = _random(_ACESTEP_FRAMES, found.channels)
    context = _random(_ACESTEP_FRAMES, 2 * found.channels)
    condition = _random(100, variant["hidden_size"])
    timestep = _random(1)

    stock = AceStepTransformer1DModel.from_config(ours.config).to(CARD.device, CARD.dtype)
    lora = peft.LoraConfig(r=64, lora_alpha=128, lora_dropout=0.1, target_modules=r".*_attn\.to_(q|k|v|out\.0)")
    peft.inject_adapter_in_model(lora, stock)
    for parameter in stock.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    stock.train()
    return (
        partial(_clip, lambda: stock(noisy[None], timestep, timestep, condition[None], context[None]).sample),
        _with_gains(ours, partial(ours, noisy, timestep[0], condition, context)),
    )


class _FormedDora(nn.Module):
    """The official method, which forms each adapted weight whole."""

    def __init__(self, weight: Tensor, rank: int = 16) -> None:
        super().__init__()
        self.down = nn.Parameter(_random(rank, weight[0].numel()))
        self.up = nn.Parameter(_random(len(weight), rank))
        self.magnitude = nn.Parameter(_random(len(weight), 1))

    def forward(self, weight: Tensor) -> Tensor:
        adapted = weight.flatten(1) + 1.0 * (self.up @ self.down)
        direction = adapted / (adapted.norm(dim=1, keepdim=True) + 1e-12)
        return (self.magnitude * direction).view_as(weight).to(weight.dtype)


def stable_audio_clips(folder: Path) -> tuple[Clip, Clip]:
    narrow = {"width": 128, "channels": 16, "coder_width": 32, "coder_depth": 1, "text_width": 64, "text_depth": 1}
    size = stable_audio_weights.Dimensions(**narrow, vocabulary=1000)
    path = stable_audio_weights.write_checkpoint(folder, size)
    settings = StableAudioSettings(family="stable_audio", data=folder, model=str(path), adapter="dora-rows")
    found = locate(str(path), Watch()).layout
    ours = stable_audio.adapted(found, settings, CARD, Cache(folder / "cache", Watch()), None).model
    noisy = _random(_STABLE_AUDIO_FRAMES, size.channels)
    text = _random(256, size.text_width)

    stock = StableAudio3DiTModel(**found.transformer).to(CARD.device, CARD.dtype).requires_grad_(False)
    for layer in list(stock.modules()):
        if isinstance(layer, nn.Linear | nn.Conv1d):
            parametrize.register_parametrization(layer, "weight", _FormedDora(layer.weight), unsafe=True)
    stock.train()
    local = _random(1, size.channels + 1, _STABLE_AUDIO_FRAMES)
    inputs = noisy.T[None], _random(1), text[None], text[:1], None, local
    return (
        partial(_clip, lambda: stock(*inputs).sample),
        _with_gains(ours, partial(ours, noisy, 0.5, Condition(text[:40], 60))),
    )


def count(clip: Clip) -> int:
    """Of the second clip, which adds to the gradients that are there."""
    clip()
    Counter.launches = 0
    with Counter():
        clip()
    return Counter.launches


def main() -> int:
    hardware.CARDS = (NAME,)  # type: ignore[assignment]
    functional.scaled_dot_product_attention = _attention  # type: ignore[assignment]
    functional.rms_norm = _norm  # type: ignore[assignment]
    print("| Model | Stock | Woodshed |\n|---|---|---|")
    fewer = []
    for name, clips in (("ACE-Step 2B, LoRA", acestep_clips), ("Stable Audio 3 small, DoRA", stable_audio_clips)):
        with tempfile.TemporaryDirectory() as folder:
            stock, ours = map(count, clips(Path(folder) / "model"))
        print(f"| {name} | {stock:,} | {ours:,} |", flush=True)
        fewer.append(ours < stock)
    return 0 if all(fewer) else 1


if __name__ == "__main__":
    sys.exit(main())
