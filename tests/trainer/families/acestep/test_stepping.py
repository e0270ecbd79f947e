"""The planner's compiled pass for one token, against its own pass over the whole sequence."""

import pytest
import torch

from woodshed_trainer.adapters.layer import Adapter, swap
from woodshed_trainer.families.acestep.planner.decoding import Decoder
from woodshed_trainer.families.acestep.planner.model import empty_planner
from woodshed_trainer.families.acestep.synthetic import random_weights
from woodshed_trainer.modeling import frozen, kernels
from woodshed_trainer.modeling.products import frozen_layers, quantise
from woodshed_trainer.runtime.hardware import CPU, Hardware

pytestmark = [pytest.mark.skipif(not kernels.instructions(), reason="this CPU has no kernels"), pytest.mark.slow]

SIZES = {"hidden_size": 1024, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 199}
QWEN = {"model_type": "qwen3", "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
ODD_LLAMA = {"model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 10}


def planner(shape, hardware):
    torch.manual_seed(0)
    model = empty_planner(SIZES | shape)
    weights = random_weights(model)
    for name, weight in weights.items():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    frozen.fill(model, weights, hardware)
    lora, dora = (block.mlp.up_proj for block in model.layers)
    factors = {"lora_A": torch.randn(3, 1024) / 30, "lora_B": torch.randn(128, 3)}
    swap(lora, Adapter(factors, scale=0.5))
    swap(dora, Adapter(factors | {"magnitude_r": torch.rand(128)}, scale=0.5))
    return model


@pytest.mark.parametrize(
    ("shape", "hardware", "tolerance"),
    [
        (QWEN, CPU, 1e-5),
        (ODD_LLAMA | {"mlp_bias": True}, CPU, 1e-5),
        (QWEN, Hardware(CPU.device, torch.float32, int8=True), 0.08),
        (QWEN, Hardware(CPU.device, torch.bfloat16), 0.03),
    ],
    ids=["qwen", "llama", "int8", "bf16"],
)
@torch.no_grad()
def test_two_sequences_advance_as_in_one_pass_over_each(shape, hardware, tolerance, monkeypatch):
    model = planner(shape, hardware)
    prompts = [torch.randint(199, (length,)) for length in (254, 3)]  # the first outgrows its cache
    following = torch.randint(199, (4,))
    expected = torch.stack([model(torch.cat([prompt, following])[None])[0, -4:] for prompt in prompts], 1)
    if hardware.int8:
        for layer in frozen_layers(model.layers).values():
            quantise(layer, compiled=True)
    decoder = Decoder(model, hardware, lambda: None)
    contexts = [decoder.start(prompt.tolist()) for prompt in prompts]
    monkeypatch.setattr(model, "forward", None)
    for token, hidden in zip(following.tolist(), expected, strict=True):
        decoder.read(contexts, [token])
        logits = hidden @ model.head[5:].float().T
        assert (decoder.logits(contexts, slice(5, None)) - logits).norm() < tolerance * logits.norm()
