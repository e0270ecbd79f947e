"""Losses and gradients against the official scorer's, and against stock transformers."""

import json

import pytest
import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM

from tests.trainer.families.acestep.support import assert_close
from tests.trainer.families.acestep_planner.support import CASES, PLANNER, TENSORS, prepared, write_song
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.families.acestep.planner.model import load_planner
from woodshed_trainer.families.acestep_planner.loss import token_losses
from woodshed_trainer.modeling import attention
from woodshed_trainer.runtime.hardware import CPU


def ids(name):
    return TENSORS[name].flatten().tolist()


def reference_song(folder, label):
    """The reference's latents are 5.7 s long, whatever duration its labels state."""
    names = ("caption", "lyrics", "language", "bpm", "keyscale", "timesignature")
    labels = {name: CASES["labels"][label][name] for name in names}
    return write_song(folder / "song.pt", TENSORS["codes.latents"][0], **labels)


@pytest.fixture(scope="module")
def model():
    return load_planner(PLANNER, CPU)


@pytest.mark.parametrize("label", [*CASES["labels"], "understand"])
def test_each_token_has_the_official_loss(model, label):
    losses = token_losses(model, ids(f"text.{label}.prompt_ids"), ids(f"text.{label}.target_ids"), CPU)
    assert_close(losses, TENSORS[f"loss.{label}"].flatten())


def test_a_song_is_trained_on_the_official_text_with_and_without_its_prompt(tmp_path):
    family, (item,) = prepared(reference_song(tmp_path, "instrumental"), cfg_dropout_prob=1)
    held_out, trained = family.losses([Draw(item, 0, 0, timestep=0), Draw(item, 0, 0)])
    assert held_out.values.item() == pytest.approx(CASES["labels"]["instrumental"]["loss"], abs=1e-4)
    assert trained.values.item() == pytest.approx(CASES["unconditional"]["loss"], abs=1e-4)
    short = family.layout.vocabulary.decode([token for part in family.song(item).wordings["short"] for token in part])
    assert short == CASES["labels"]["instrumental"]["codes_prompt_short"]


@pytest.mark.parametrize("checkpointed", [0, 2])
def test_an_adapter_by_peft_has_the_reference_loss_and_gradients(checkpointed, tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    weights = {key.removeprefix("lora.weight."): t for key, t in TENSORS.items() if key.startswith("lora.weight.")}
    save_file(weights, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 8}))
    family, _ = prepared(reference_song(tmp_path / "songs", "lyrics"), checkpointed, init_adapter=adapter, alpha=8)
    losses = token_losses(family.model, ids("text.lyrics.prompt_ids"), ids("text.lyrics.target_ids"), CPU)
    assert_close(losses, TENSORS["lora.loss"].flatten())
    losses.mean().backward()
    found = {
        f"lora.grad.base_model.model.model.{layer}.{name}.weight": parameter.grad
        for layer, module in family.adapters.modules.items()
        for name, parameter in module.named_parameters()
    }
    assert_close(found, {name: tensor for name, tensor in TENSORS.items() if name.startswith("lora.grad.")})


@pytest.mark.parametrize(("tied", "fused_attention"), [(True, True), (False, False)])
def test_a_llama_saved_with_its_head_has_the_stock_loss(tied, fused_attention, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_lacks_fused_kernel", lambda query: not fused_attention)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=50, num_hidden_layers=2, tie_word_embeddings=tied, initializer_range=0.5, **sizes)
    stock = LlamaForCausalLM(config).eval()
    stock.save_pretrained(tmp_path)
    tokens = torch.randint(50, (12,))
    wanted = torch.nn.functional.cross_entropy(stock(tokens[None]).logits[0, 3:-1], tokens[4:])
    found = token_losses(load_planner(tmp_path, CPU), tokens[:4].tolist(), tokens[4:].tolist(), CPU)
    assert_close(found.mean(), wanted.detach())
