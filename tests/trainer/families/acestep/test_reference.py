"""Every case that the official code computed, through the paths that training and sampling take."""

import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from tests.trainer.families.acestep.support import (
    CASES,
    DEFAULTS,
    FOLDER,
    TENSORS,
    assert_close,
    labelled,
    prepared,
    variant,
)
from woodshed_trainer.families.acestep.choices import window
from woodshed_trainer.families.acestep.conditioning import context_latents, open_text_encoder, open_tokenizer
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.text import Text
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

AS_GIVEN = {"kept_rules": ["empty lyrics"]}  # the official values for missing labels are those of an empty lyric
LEVEL = CASES["train"]["t"]
CLEAN, NOISE, NOISY = (TENSORS[f"train.{name}"][0] for name in ("latents", "noise", "noisy"))


def text_of(label):
    return Text(CASES["labels"][label]["prompt"], CASES["labels"][label]["lyrics_prompt"])


def output(family, condition):
    return family.network(NOISY, torch.tensor(LEVEL), condition, context_latents(family.silence, len(NOISY)))


@pytest.mark.slow
def test_a_wav_file_is_cached_as_the_official_posterior(tmp_path):
    soundfile.write(tmp_path / "song.wav", TENSORS["vae.audio_pcm16"][0].T.numpy(), 48000)
    family, (item,) = prepared(variant("base"), tmp_path)
    for name in ("mean", "std"):
        assert_close(family.encodings.latents(item).read(name), TENSORS[f"vae.{name}"][0])


@pytest.mark.parametrize("label", CASES["labels"])
def test_labels_become_the_official_text_and_tokens(label, tmp_path):
    layout = locate(str(variant("base")), Watch()).layout
    text = window(labelled(label, tmp_path), layout, DEFAULTS.model_copy(update=AS_GIVEN)).text
    assert text == text_of(label)
    expected = tuple(TENSORS[f"text.{label}.{part}_ids"].flatten().tolist() for part in Text._fields)
    assert open_tokenizer(layout)(text) == expected


def test_the_prompt_goes_through_all_of_qwen():
    encode = open_text_encoder(locate(str(variant("base")), Watch()).layout, CPU)
    assert_close(encode(text_of("lyrics"))["prompt"], TENSORS["text.lyrics.prompt_hidden"][0])


@pytest.mark.parametrize("name", ["base", "turbo"])
def test_conditions_output_and_losses_are_the_official_ones(name, tmp_path):
    labels = ("instrumental", "lyrics", "missing")
    family, _ = prepared(variant(name), tmp_path, [labelled(label, tmp_path) for label in labels], **AS_GIVEN)
    conditions = {label: family.encodings.condition(text_of(label)).read("rows") for label in labels}
    for label in labels:
        assert_close(conditions[label], TENSORS[f"{name}.condition.{label}"][0])
    assert_close(context_latents(family.silence, len(NOISY)), TENSORS["train.context"][0])
    assert_close(output(family, conditions["lyrics"]), TENSORS[f"{name}.output"][0])
    for case, condition in (("loss", conditions["lyrics"]), ("loss_null", family.null)):
        assert family.loss(CLEAN, NOISE, LEVEL, condition).item() == pytest.approx(
            CASES["variants"][name][case], abs=1e-4
        )


def test_an_official_adapter_has_the_official_output_and_gradients(tmp_path):
    values = {"rank": 4, "alpha": 8, "targets": ("attention",), "init_adapter": FOLDER / "lora"}
    family, _ = prepared(variant("base"), tmp_path, [labelled("lyrics", tmp_path)], **values)
    condition = family.encodings.condition(text_of("lyrics")).read("rows")
    assert_close(output(family, condition), TENSORS["lora.output"][0])
    loss = family.loss(CLEAN, NOISE, LEVEL, condition)
    assert loss.item() == pytest.approx(CASES["lora"]["loss"], abs=1e-4)
    loss.backward()
    found = {
        f"lora.grad.base_model.model.{layer}.{name}.weight": parameter.grad
        for layer, module in family.adapters.modules.items()
        for name, parameter in module.named_parameters()
    }
    assert_close(found, {name: tensor for name, tensor in TENSORS.items() if name.startswith("lora.grad.")})


@pytest.mark.parametrize(
    ("case", "given"),
    [
        ("turbo.sample", {"dcw": False}),  # the official code that made these had no DCW
        ("turbo.sample", {"guidance": 7, "dcw": False}),
        ("base.sample", {"steps": 4}),
        ("base.sample_unguided", {"steps": 4, "guidance": 1, "shift": 1}),
    ],
)
def test_sample_gives_the_official_latents_with_length_lyrics_and_language_left_to_default(case, given, tmp_path):
    save_file({"noise": TENSORS["sample.noise"]}, tmp_path / "noise.safetensors")
    labels = CASES["labels"]["instrumental"]
    values = {name: labels[name] for name in ("bpm", "keyscale", "timesignature")} | given
    files = {"noise": tmp_path / "noise.safetensors", "out": tmp_path / "out.safetensors"}
    commands.sample({"model": variant(case.split(".")[0]), "prompt": labels["caption"], **files, **values}, Watch())
    assert_close(load_file(files["out"])["latents"], TENSORS[case])
