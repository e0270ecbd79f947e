"""The planner's part in `woodshed doctor --model`. Its prediction is the last hidden state, which sets the logits."""

from typing import ClassVar

from torch import Tensor

from woodshed_schemas.settings import PlannerSettings

from ...modeling import frozen
from ...modeling.mapped import read_weights
from ...modeling.stock import stream
from ..acestep.doctor_hooks import through_vae
from ..acestep.planner.model import own_name
from ..doctor_hooks import SOUND_SECONDS, SongHooks
from .layout import Layout


class PlannerHooks(SongHooks[PlannerSettings, Layout]):
    library: ClassVar = "transformers"
    takes_timestep: ClassVar = False

    @property
    def clip(self) -> str:
        return f"song of {SOUND_SECONDS} s"

    @property
    def loss_limit(self) -> float:
        """Zero gives every token the same chance. Knowing only that codes come next scores 0.9 of that."""
        return 0.9

    @property
    def sample_rate(self) -> int:
        return self.layout.codes.sample_rate

    def through_vae(self, sound: Tensor) -> Tensor:
        return through_vae(sound, self.layout.codes, self.hardware, self.watch)

    def stock_prediction(self, *arguments: Tensor) -> Tensor:
        from transformers import AutoModel

        (tokens,) = arguments
        stored = {own_name(key): weight for key, weight in read_weights(self.layout.folder).items()}
        with frozen.empty():
            stock = AutoModel.from_config(self.layout.empty.config, dtype="float32")
        stock.embed_tokens = None  # in float32 the whole table would be as large as half of the model
        stream(stock, stored.__getitem__, self.watch.check)
        embedded = stored["embed_tokens.weight"][tokens.cpu()].float()
        return stock(inputs_embeds=embedded, use_cache=False).last_hidden_state
