"""A pretrained language model on the planner's forward pass and Woodshed's adapters, and some text for it to learn.

It stands in for the music models where an experiment needs real weights and must fit in minutes on a CPU.
The text is Woodshed's own manual at a fixed commit; whole pages are held out, as whole songs are.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from learning import manual, steps
from torch import Tensor
from transformers import AutoTokenizer

from woodshed_schemas.settings.acestep import AceStepSettings
from woodshed_trainer import adapters
from woodshed_trainer.families.acestep.planner.model import load_planner
from woodshed_trainer.families.acestep_planner.choices import adapted_layers, adapter_recipe
from woodshed_trainer.modeling import products
from woodshed_trainer.modeling.cross_entropy import fused_token_losses
from woodshed_trainer.modeling.int8 import StoredWeight
from woodshed_trainer.runtime.hardware import Hardware

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 128  # tokens in a full clip
TRAINED = ("acestep", "adapters", "architecture", "assistants", "commands", "data", "python", "stable-audio")
HELD_OUT = ("pictures", "report", "supervision")
_COMMIT = "15d715a"


def clips(pages: Sequence[str], count: int) -> Tensor:
    """[count, WINDOW + 1] tokens, of which each but the first is predicted. No two clips predict the same one."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    found = []
    for page in pages:
        found += torch.tensor(tokenizer(manual(_COMMIT, page)).input_ids).unfold(0, WINDOW + 1, WINDOW)
    if count > len(found):
        raise SystemExit(f"The text has only {len(found)} clips; ask for fewer than {count}.")
    return torch.stack(random.Random(0).sample(found, count))


class Learner:
    """The model with a new adapter, and the default recipe but for `changes`."""

    @staticmethod
    def recipe(**changes: Any) -> Any:
        """ACE-Step's, with the adapter that the speed benchmark trains."""
        adapter = {"include": ("self_attn",), "rank": 64, "dropout": 0.1}
        return AceStepSettings(family="acestep", data=Path(), model=MODEL, **adapter | changes)

    def __init__(self, hardware: Hardware, *, stored: bool = False, **changes: Any) -> None:
        """With `stored`, the frozen weights are held in 8 bits as a GPU holds them."""
        self.hardware = hardware
        self.settings = settings = self.recipe(**changes)
        folder = snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"])
        self.model = load_planner(Path(folder), hardware)
        torch.manual_seed(settings.seed)
        self.adapters = adapters.attach(adapted_layers(self.model, settings), adapter_recipe(settings))
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        if stored:
            for layer in products.frozen_layers(self.model.layers).values():
                layer.int8 = StoredWeight(layer.weight.detach(), hardware.device)
        elif hardware.int8:
            products.quantise_blocks(self.model.layers)

    def losses(self, tokens: Tensor) -> Tensor:
        with self.hardware.autocast():
            return fused_token_losses(self.model(tokens[:, :-1]), self.model.head, tokens[:, 1:]).mean(1)

    @torch.no_grad()
    def measure(self, tokens: Tensor) -> Tensor:
        """Each clip's loss."""
        self.model.eval()
        return torch.cat([self.losses(part) for part in tokens.split(4)])

    def gradient(self, tokens: Tensor) -> Tensor:
        self.model.eval()
        gradients = torch.autograd.grad(self.losses(tokens).mean(), self.parameters)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def train(self, tokens: Tensor) -> None:
        for _ in steps(self.model, self.losses, [tokens], self.settings):
            pass
