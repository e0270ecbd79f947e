"""ACE-Step's part in `woodshed doctor --model`."""

import torch
from diffusers import AceStepTransformer1DModel
from torch import Tensor, nn

from ...modeling.stock import stream
from ...runtime.hardware import META
from ..doctor_hooks import SOUND_SECONDS, SongHooks
from .family import AceStep
from .load import empty_model, load_network, load_vae_encoder
from .sampling import decode
from .vae import posterior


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
        family = self.family

        def second(piece: Tensor) -> Tensor:
            family.watch.check()
            return piece

        pieces = map(second, sound.T.split(family.layout.sample_rate))
        mean, _ = posterior(torch.cat(list(load_vae_encoder(family.layout, family.hardware.device)(pieces))))
        return torch.from_numpy(decode(mean, family.layout, family.hardware, family.watch))

    def stock_prediction(self, *arguments: Tensor) -> Tensor:
        noisy, t, condition, context = (argument.float().cpu()[None] for argument in arguments)
        _, stored = load_network(self.family.layout, META)
        stock = empty_model(AceStepTransformer1DModel, self.family.layout.transformer)
        stream(stock, stored.__getitem__, self.family.watch.check)
        return stock(noisy, t, t, condition, context).sample[0]


HOOKS = AceStepHooks
