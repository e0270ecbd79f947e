"""ACE-Step's part in `woodshed doctor --model`."""

import torch
from diffusers import AceStepTransformer1DModel
from torch import Tensor

from woodshed_schemas.settings import AceStepSettings

from ...modeling.stock import stream
from ...runtime.hardware import META, Hardware
from ...runtime.watch import Watch
from ..doctor_hooks import SOUND_SECONDS, SongHooks
from .layout import Layout
from .load import empty_model, load_network, load_vae_encoder
from .models import Models
from .sampling import decode
from .vae import posterior


def through_vae(sound: Tensor, layout: Layout, hardware: Hardware, watch: Watch) -> Tensor:
    def second(piece: Tensor) -> Tensor:
        watch.check()
        return piece

    pieces = map(second, sound.T.split(layout.sample_rate))
    mean, _ = posterior(torch.cat(list(load_vae_encoder(layout, hardware.device)(pieces))))
    return torch.from_numpy(decode(mean, layout, hardware, watch))


class AceStepHooks(SongHooks[AceStepSettings, Models]):
    @property
    def clip(self) -> str:
        return f"clip of {SOUND_SECONDS} s"

    @property
    def sample_rate(self) -> int:
        return self.layout.transformer.sample_rate

    def through_vae(self, sound: Tensor) -> Tensor:
        return through_vae(sound, self.layout.transformer, self.hardware, self.watch)

    def stock_prediction(self, *arguments: Tensor) -> Tensor:
        noisy, t, condition, context = (argument.float().cpu()[None] for argument in arguments)
        _, stored = load_network(self.layout.transformer, META)
        stock = empty_model(AceStepTransformer1DModel, self.layout.transformer.transformer)
        stream(stock, stored.__getitem__, self.watch.check)
        return stock(noisy, t, t, condition, context).sample[0]
