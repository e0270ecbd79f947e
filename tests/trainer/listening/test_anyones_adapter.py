"""Adapters that other programs saved: each plays exactly or is refused for its true cause, and blends add up."""

import json
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.support import REFERENCE
from tests.trainer.families.acestep.support import prepared, unsettle, variant, write_tunes
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import variant_of
from woodshed_schemas.models.model_file import ModelFile
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.runs.starting_shape import SHAPE_SETTINGS
from woodshed_trainer.data.labels.trigger import adapter_trigger, with_trigger
from woodshed_trainer.families.acestep.adapter_file import read_adapter
from woodshed_trainer.families.stable_audio import adapter_file as stable_audio
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

MODEL = str(variant("base"))
WEIGHTS = load_file(variant("base") / "model.safetensors")
LAYERS = ("layers.0.self_attn.q_proj", "layers.1.self_attn.q_proj", "layers.1.cross_attn.o_proj")
PEFT = "base_model.model.{layer}.lora_{part}.weight"


def factors(rank=2, seed=0, layers=LAYERS):
    generator = torch.Generator().manual_seed(seed)
    shapes = {layer: WEIGHTS[f"decoder.{layer}.weight"].shape for layer in layers}
    return {
        layer: (torch.randn(rows, rank, generator=generator), torch.randn(rank, columns, generator=generator))
        for layer, (rows, columns) in shapes.items()
    }


def keyed(pairs, spelling=PEFT):
    return {
        spelling.format(layer=layer, flat=layer.replace(".", "_"), part=part, way=way): tensor
        for layer, (up, down) in pairs.items()
        for part, way, tensor in (("A", "down", down), ("B", "up", up))
    }


def saved(folder, tensors, name="adapter_model.safetensors", header=None, **config):
    folder.mkdir(exist_ok=True)
    if name.endswith(".bin"):
        torch.save(tensors, folder / name)
    else:
        save_file(tensors, folder / name, header)
    if config:
        (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, **config}))
    return folder / name


def assert_changes(path, *terms):
    """`terms` are factors, each with what its product is multiplied by."""
    changes = {name: torch.mm(*module.factors()) for name, module in read_adapter(path).items()}
    expected = {}
    for pairs, scale in terms:
        for layer, (up, down) in pairs.items():
            expected[layer] = expected.get(layer, 0) + scale * up @ down
    torch.testing.assert_close(changes, expected)


def played(tmp_path, name, **values):
    watch = Watch()
    out = tmp_path / f"{name}.safetensors"
    asked = {"model": MODEL, "prompt": "x", "seconds": 0.5, "steps": 1, "precision": "fp32", "out": out}
    commands.sample(asked | values, watch)
    return load_file(out)["latents"], watch.warnings


@pytest.mark.parametrize(
    ("spelling", "name", "header", "config"),
    [
        (PEFT, "harbour.safetensors", None, {"lora_alpha": 6}),
        (PEFT, "adapter_model.bin", None, {"lora_alpha": 6}),
        (PEFT, "a.safetensors", {"lora_alpha": "6"}, {}),
        ("lora_unet_decoder_{flat}.lora_{way}.weight", "a.safetensors", {"ss_network_alpha": "6.0"}, {}),
        ("_orig_mod." + PEFT, "a.safetensors", None, {"lora_alpha": 6}),
        ("base_model.model._orig_mod.{layer}.lora_{part}.mine.weight", "a.safetensors", None, {"lora_alpha": 6}),
        ("module.decoder." + PEFT, "a.safetensors", None, {"lora_alpha": 6}),
    ],
)
def test_it_has_the_strength_at_which_it_was_trained(tmp_path, spelling, name, header, config):
    file = saved(tmp_path, keyed(factors(), spelling), name, header, **config)
    assert_changes(file, (factors(), 3))
    assert_changes(tmp_path, (factors(), 3))


def test_with_no_alpha_of_its_own_it_plays_as_if_that_were_its_rank_and_says_so(tmp_path):
    saved(tmp_path / "two", keyed(factors(seed=1)), "other.safetensors", lora_alpha=6)
    alone, warnings = played(tmp_path, "a", adapter=saved(tmp_path / "two", keyed(factors()), "a.safetensors"))
    stated, none = played(tmp_path, "b", adapter=saved(tmp_path / "one", keyed(factors()), lora_alpha=2))
    assert torch.equal(alone, stated)
    assert "alpha is taken to equal its rank" in warnings[0]
    assert not none


@pytest.mark.parametrize(
    ("spelling", "config", "cause"),
    [
        ("lycoris_{flat}.hada_w1_{way}", {}, "LoHa"),
        (PEFT, {"init_lora_weights": "pissa_niter_4"}, "PiSSA"),
        (PEFT, {"init_lora_weights": "olora"}, "OLoRA"),
        (PEFT, {"peft_type": "ADALORA"}, "ADALORA"),
        ("lora_te1_text_{flat}.lora_{way}.weight", {}, "keys spelled lora_te1"),
    ],
)
def test_what_would_play_wrongly_is_refused_for_its_true_cause(tmp_path, spelling, config, cause):
    with pytest.raises(SettingsError, match=cause):
        played(tmp_path, "out", adapter=saved(tmp_path / "a", keyed(factors(), spelling), **config))


def test_a_run_takes_its_kind_rank_and_layers_from_the_file(tmp_path):
    pairs = factors(4) | factors(3, layers=["layers.0.mlp.up_proj"])
    start = saved(tmp_path / "start", keyed(pairs), r=4, lora_alpha=4, use_rslora=False, alpha_pattern={"up_proj": 3})
    songs = write_tunes(tmp_path / "songs", [0.3])
    settings = resolve_settings({"data": songs, "model": MODEL, "init_adapter": start}, list)
    shape = settings.model_dump(include={"adapter", "rank", "targets", "include"})
    trainee, _ = prepared(MODEL, songs, init_adapter=start, **shape)
    changes = {name: trainee.adapters.change(name) for name in trainee.adapters.modules}
    torch.testing.assert_close(changes, {layer: up @ down for layer, (up, down) in pairs.items()})
    with pytest.raises(SettingsError) as refusal:
        prepared(MODEL, songs, init_adapter=start, **shape | {"rank": 8})
    assert refusal.value.retry["rank"] == 4


@pytest.mark.parametrize("repeated", [("include",), ("adapter", "rank", "include", "exclude")])
def test_an_adapter_of_attention_alone_fits_the_settings_that_it_was_made_with(tmp_path, repeated):
    songs = write_tunes(tmp_path / "songs", [0.3])
    made_with = {"adapter": "lora", "rank": 2, "include": ("layers.0.",), "exclude": ()}
    first, _ = prepared(MODEL, songs, targets=("attention",), **made_with)
    (start := tmp_path / "start").mkdir()
    first.export(start, 1)
    given = {name: made_with[name] for name in repeated}
    settings = resolve_settings({"data": songs, "model": MODEL, "init_adapter": start, **given}, list)
    second, _ = prepared(MODEL, songs, **settings.model_dump(include={"init_adapter", *SHAPE_SETTINGS}))
    assert second.adapters.modules.keys() == first.adapters.modules.keys()


@pytest.mark.parametrize("kind", ["lokr", "bora", "lora-xs"])
def test_a_runs_own_adapter_lends_its_shape_and_exports_away_from_its_run(tmp_path, kind):
    songs = write_tunes(tmp_path / "songs", [0.3])
    first, _ = prepared(MODEL, songs, adapter=kind, rank=2, lokr_factor=4, targets=("v_proj",))
    unsettle(first.model)
    (tmp_path / "gift").mkdir()
    first.export(tmp_path / "gift", 1)
    commands.export({"run": tmp_path / "gift", "target": "acestep", "out": tmp_path / "app", "model": MODEL}, Watch())
    settings = resolve_settings({"data": songs, "model": MODEL, "init_adapter": tmp_path / "gift"}, list)
    second, _ = prepared(MODEL, songs, **settings.model_dump(include={"init_adapter", *SHAPE_SETTINGS}))
    assert second.adapters.modules.keys() == first.adapters.modules.keys()
    for name, module in read_adapter(tmp_path / "app").items():
        if name in first.adapters.modules:
            torch.testing.assert_close(module.change(first.adapters.layers[name].weight), first.adapters.change(name))
            torch.testing.assert_close(second.adapters.change(name), first.adapters.change(name))


def test_a_variant_is_named_only_by_a_whole_word(tmp_path):
    shutil.copy(variant("turbo") / "config.json", tmp_path)
    for name, kind in (("basement_tapes", "turbo"), ("my_base_v2", "base")):
        file = shutil.copy(variant("turbo") / "model.safetensors", tmp_path / f"{name}.safetensors")
        assert variant_of(ModelFile.read(file)) == kind


@pytest.mark.parametrize("target", ["acestep", "diffusers", "comfyui"])
def test_it_exports_with_no_run_and_no_model(tmp_path, target):
    pairs = factors(layers=["layers.1.cross_attn.o_proj"])
    file = saved(tmp_path / "a", keyed(pairs), lora_alpha=6, base_model_name_or_path="/theirs/acestep-v15-sft")
    commands.export({"run": file.parent, "target": target, "out": tmp_path / "out"}, Watch())
    assert_changes(tmp_path / "out", (pairs, 3))
    card = ModelCard.load(tmp_path / "out" / "README.md").data
    assert card.base_model == "ACE-Step/acestep-v15-sft"
    assert card.recipe == {"kind": "lora", "rank": 2}


def test_a_blend_is_the_exact_sum_with_every_trigger(tmp_path):
    def noted(name, pairs, **notes):
        return saved(tmp_path / name, keyed(pairs), header={"woodshed": json.dumps(notes)})

    first, second, third = factors(), factors(3, 1, LAYERS[1:]), factors(1, 2, ["layers.0.mlp.up_proj"])
    adapters = [
        noted("a", first, trigger="harbour"),
        noted("b", second, trigger="mill: pond", tag_position="append"),
        saved(tmp_path / "c", keyed(third), r=1, lora_alpha=4),
    ]
    out = tmp_path / "mix"
    commands.blend({"adapters": adapters, "strengths": "0.7,-0.4,1", "out": out, "model": MODEL}, Watch())
    commands.export({"run": out, "target": "comfyui", "out": tmp_path / "mix.safetensors"}, Watch())
    for path in (out, tmp_path / "mix.safetensors"):
        assert_changes(path, (first, 0.7), (second, -0.4), (third, 4))
        assert with_trigger("a waltz", adapter_trigger(path)) == "harbour, a waltz, mill: pond"
        assert with_trigger("harbour waltz", adapter_trigger(path)) == "harbour waltz, mill: pond"


def test_a_stable_audio_blend_is_in_the_official_format(tmp_path):
    (lora,) = (REFERENCE / "stable-audio").rglob("lora.safetensors")
    commands.blend({"adapters": [lora, lora], "strengths": [0.3, 0.4], "out": tmp_path / "mix"}, Watch())
    source, mix = (stable_audio.read_adapter(path).rescaled(1) for path in (lora, tmp_path / "mix"))
    assert source.keys() == mix.keys()
    for layer, own in source.items():
        torch.testing.assert_close(mix[layer]["lora_B"] @ mix[layer]["lora_A"], 0.7 * own["lora_B"] @ own["lora_A"])


def test_what_has_no_exact_small_sum_is_refused_by_name(tmp_path):
    plain = saved(tmp_path / "plain", keyed(factors()), lora_alpha=2)
    lengths = {f"{LAYERS[0]}.lora_magnitude_vector": torch.ones(32)}
    kronecker = {f"{LAYERS[0]}.lokr_w1": torch.ones(4, 4), f"{LAYERS[0]}.lokr_w2": torch.ones(8, 8)}
    wider = keyed({LAYERS[0]: (torch.ones(64, 2), torch.ones(2, 64))})
    for name, tensors, cause in (
        ("a", keyed(factors()) | lengths, "DoRA"),
        ("b", kronecker, "LoKr"),
        ("c", wider, "sizes"),
    ):
        with pytest.raises(SettingsError, match=cause):
            commands.blend({"adapters": [plain, saved(tmp_path / name, tensors)], "out": tmp_path / "mix"}, Watch())
    pickled = saved(tmp_path / "d", keyed(factors()) | lengths, "adapter_model.bin")
    with pytest.raises(SettingsError, match="DoRA"):
        commands.blend({"adapters": [plain, pickled], "out": tmp_path / "mix"}, Watch())
    with pytest.raises(SettingsError, match="2 adapters and 1 strength"):
        commands.blend({"adapters": [plain, plain], "strengths": [1], "out": tmp_path / "mix"}, Watch())
    assert not (tmp_path / "mix").exists()


def test_a_hub_id_is_downloaded_with_its_config_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = files_in(saved(tmp_path / "a", keyed(factors()), "harbour.safetensors", lora_alpha=6).parent)
    with serving({"someone/harbour": files | {"optimizer.pt": b"unwanted"}}, tmp_path) as hub:
        commands.run("blend", {"adapters": ["someone/harbour"], "strengths": [0.5], "out": "mix"}, Watch())
        assert {name for _, name in hub.sent} == files.keys()
        with pytest.raises(SettingsError, match="someone/other does not exist here"):
            commands.run("export", {"run": "someone/other", "target": "comfyui", "out": "x"}, Watch())
    assert_changes(tmp_path / "mix", (factors(), 1.5))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["acestep", "stable-audio"])
def test_a_checkpoint_exports_alike_once_its_base_has_moved(stopped_run, tmp_path, family):
    run = shutil.copytree(stopped_run(family), tmp_path / "run")
    asked = {"run": run / "checkpoint-3", "target": "comfyui"}
    commands.export(asked | {"out": tmp_path / "before.safetensors"}, Watch())
    model = RunFolder(run).read_settings().model
    file = run / "settings.json"
    file.write_text(file.read_text().replace(json.dumps(model), json.dumps(str(tmp_path / "gone"))))
    commands.export(asked | {"out": tmp_path / "after"}, Watch())
    before = load_file(tmp_path / "before.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "after" / "after.safetensors"), before, atol=0, rtol=0)
    card = ModelCard.load(tmp_path / "after" / "README.md").data
    assert (card.verdict, card.recipe["lr"], card.instance_prompt) == ("unmeasured", 0.03, "myband")
    assert played(tmp_path, "moved", adapter=asked["run"], model=model)[0].isfinite().all()
