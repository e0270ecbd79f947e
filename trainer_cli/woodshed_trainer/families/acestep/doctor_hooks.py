"""ACE-Step's part in `woodshed doctor --model`."""

import torch
from diffusers import AceStepTransformer1DModel
from torch import Tensor, nn

from ...modeling.stock import stream
from ...runtime.hardware import META, Hardware
from ...runtime.watch import Watch
from ..doctor_hooks import SOUND_SECONDS, SongHooks
from .family import AceStep
from .layout import Layout
from .load import empty_model, load_network, load_vae_encoder
from .sampling import decode
from .vae import posterior


def through_vae(sound: Tensor, layout: Layout, hardware: Hardware, watch: Watch) -> Tensor:
    def second(piece: Tensor) -> Tensor:
        watch.check()
        return piece

    pieces = map(second, sound.T.split(layout.sample_rate))
    mean, _ = posterior(torch.cat(list(load_vae_encoder(layout, hardware.device)(pieces))))
    return torch.from_numpy(decode(mean, layout, hardware, watch))


class AceStepHooks(SongHooks[AceStep]):
    @property
    def clip(self) -> str:
        return f"clip of {SOUND_SECONDS} s"

    @property
    def network(self) -> nn.Module:
        return self.family.network

    @property
    def sample_rate(self) -> int | None:
        return self.family.layout.sample_rate if hasattr(self.family, "layout") else None

    def through_vae(self, sound: Tensor) -> Tensor:
        return through_vae(sound, self.family.layout, self.family.hardware, self.family.watch)

    def stock_prediction(self, *arguments: Tensor) -> Tensor:
        noisy, t, condition, context = (argument.float().cpu()[None] for argument in arguments)
        _, stored = load_network(self.family.layout, META)
        stock = empty_model(AceStepTransformer1DModel, self.family.layout.transformer)
        stream(stock, stored.__getitem__, self.family.watch.check)
        return stock(noisy, t, t, condition, context).sample[0]


HOOKS = AceStepHooks
