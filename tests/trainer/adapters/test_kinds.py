"""Each kind against its definition on the whole weight, and against PEFT where PEFT has it."""

import copy
from typing import get_args

import peft
import pytest
import torch
from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.settings.songs import AdapterKind
from woodshed_trainer import adapters
from woodshed_trainer.adapters import Recipe
from woodshed_trainer.adapters.dropout import dropped_product
from woodshed_trainer.modeling import frozen
from woodshed_trainer.modeling.products import product
from woodshed_trainer.runtime.hardware import Hardware
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache

KINDS = get_args(get_args(AdapterKind)[0])
LAYERS = {
    "linear": (lambda: nn.Linear(24, 40), (2, 5, 24)),
    "vector": (lambda: nn.Linear(24, 40, bias=False), (24,)),
    "conv": (lambda: nn.Conv1d(12, 40, 3, stride=2, padding=2, dilation=2), (2, 12, 9)),
}


def adapted(kind, layer, rank=2, dropout=0, moved=0.2):
    """`layer` with bf16-stored weights and an adapter that is no longer at its start."""
    torch.manual_seed(0)
    frozen.freeze(layer, storage=torch.bfloat16)
    group = adapters.attach({"layer": layer}, Recipe(kind, rank, 3 * rank, dropout, lokr_factor=4))
    with torch.no_grad():
        for parameter in layer.adapter.parameters():
            parameter.add_(moved * torch.randn_like(parameter))
    return group


def defined_weight(kind, weight, t, gain):
    if kind == "lokr":
        change = torch.kron(t["lokr_w1"], t["lokr_w2"] if "lokr_w2" in t else t["lokr_w2_a"] @ t["lokr_w2_b"])
    else:
        change = t["U"] @ t["M_xs"] @ t["V"].T if kind.endswith("xs") else t["lora_B"] @ t["lora_A"]
    z = weight.flatten(1).float() + gain * change
    if kind == "dora" or "rows" in kind or "bora" in kind:
        z = z / (z.norm(dim=1, keepdim=True) + 1e-12) * t["magnitude_r"][:, None]
    if "cols" in kind or "bora" in kind:
        z = z / (z.norm(dim=0, keepdim=True) + 1e-12) * t["magnitude_c"]
    return z.view(weight.shape)


@pytest.mark.parametrize("shape", LAYERS)
@pytest.mark.parametrize(("kind", "rank"), [*((kind, 2) for kind in KINDS), ("lokr", 8)])
def test_output_gradients_and_weight_change_follow_the_definition(kind, rank, shape):
    make, size = LAYERS[shape]
    layer = make()
    plain = copy.deepcopy(layer)
    group = adapted(kind, layer, rank)
    group.set_strength(0.5)
    x = torch.randn(size, requires_grad=True)
    weight = defined_weight(kind, layer.weight, layer.adapter.tensors(), 1.5)
    expected, actual = torch.func.functional_call(plain, {"weight": weight}, x), layer(x)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(group.change("layer"), (weight - layer.weight).flatten(1))
    inputs, direction = [x, *layer.adapter.parameters()], torch.randn_like(actual)
    gradients = [torch.autograd.grad(y, inputs, direction) for y in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_adapter_changes_nothing_and_can_learn(kind):
    layer, x = nn.Linear(24, 40), torch.randn(5, 24)
    layer.weight.data[3] = layer.weight.data[:, 5] = 0  # a norm of zero must not poison the gradient
    adapted(kind, layer, moved=0)
    y = layer(x)
    torch.testing.assert_close(y, product(x, layer.weight, layer.bias))
    y.square().sum().backward()
    gradients = torch.cat([p.grad.flatten() for p in layer.adapter.parameters()])
    assert gradients.isfinite().all() and gradients.any() and gradients.dtype == torch.float32
    assert len(gradients) == adapters.parameter_count(Recipe(kind, 2, 6, lokr_factor=4), [layer.weight.shape])


@pytest.mark.parametrize("kind", KINDS)
def test_disabled_and_strength_zero_are_the_base_model(kind):
    layer, x = nn.Linear(24, 40), torch.randn(5, 24)
    group = adapted(kind, layer)
    base, before = product(x, layer.weight, layer.bias), layer(x)
    with group.disabled():
        assert torch.equal(layer(x), base)
    assert torch.equal(layer(x), before) and not torch.allclose(before, base)
    group.set_strength(0)
    assert torch.equal(layer(x), base) and not group.change("layer").any()


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("lora", peft.LoraConfig(r=2, lora_alpha=6, target_modules=["0"])),
        ("dora", peft.LoraConfig(r=2, lora_alpha=6, target_modules=["0"], use_dora=True)),
        ("lokr", peft.LoKrConfig(r=2, alpha=6, target_modules=["0"], decompose_factor=4)),
    ],
)
def test_peft_gives_the_same_output_from_the_same_tensors(kind, config):
    layer, x = nn.Linear(24, 40).bfloat16().float(), torch.randn(5, 24)
    theirs = peft.inject_adapter_in_model(config, nn.Sequential(copy.deepcopy(layer)))
    names = {"lora_A": "lora_A.weight", "lora_B": "lora_B.weight", "magnitude_r": "lora_magnitude_vector"}
    tensors = adapted(kind, layer).weights()["layer"]
    peft.set_peft_model_state_dict(theirs, {f"0.{names.get(key, key)}": t for key, t in tensors.items()})
    torch.testing.assert_close(layer(x), theirs(x))


def test_dropout_is_applied_at_its_rate_and_follows_the_seed():
    x, weight = torch.ones(501, 63, requires_grad=True), torch.eye(63, requires_grad=True)
    torch.manual_seed(1)
    y, another = dropped_product(x, weight, 0.25), dropped_product(x, weight, 0.25)
    torch.manual_seed(1)
    assert torch.equal(y, dropped_product(x, weight, 0.25)) and not torch.equal(y, another)
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    torch.testing.assert_close(y.unique(), torch.tensor([0, 4 / 3]))
    direction = torch.randn_like(y)
    expected = torch.autograd.grad((x * y.detach()) @ weight.T, (x, weight), direction)
    torch.testing.assert_close(torch.autograd.grad(y, (x, weight), direction), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_dropout_acts_only_in_training(kind):
    layer, x = nn.Linear(24, 40), torch.randn(5, 24)
    adapted(kind, layer, dropout=0.5)
    assert torch.equal(layer(x), layer(x))
    assert not torch.equal(layer.train()(x), layer(x))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", KINDS)
def test_recomputing_changes_no_bit_of_the_gradients(kind, dtype, device):
    hardware = Hardware(torch.device(device), dtype)
    block = nn.Sequential(nn.Linear(24, 40), nn.Tanh(), nn.Linear(40, 24))
    adapted(kind, block[0], dropout=0.3), adapted(kind, block[2], dropout=0.3)
    block.to(device).train()
    x = torch.randn(2, 5, 24, device=device)

    def gradients():
        torch.manual_seed(3)
        with hardware.autocast():
            y = block(x)
        assert y.dtype == dtype
        return torch.autograd.grad(y.float().square().sum(), [p for p in block.parameters() if p.requires_grad])

    kept = gradients()
    frozen.checkpoint_activations(block)
    torch.testing.assert_close(gradients(), kept, atol=0, rtol=0)


@pytest.mark.parametrize(("kind", "rank"), [*((kind, 8) for kind in KINDS), ("lokr", 64)])
def test_the_memory_figure_is_what_a_layer_keeps(kind, rank):
    layer, x = nn.Linear(256, 384), torch.randn(1, 200, 256, requires_grad=True)
    adapted(kind, layer.train(), rank, dropout=0.1)
    held, kept = {t.untyped_storage().data_ptr() for t in (x, *layer.parameters(), *layer.buffers())}, {}

    def keep(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in held:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        layer.train()(x)
    figure = adapters.activation_bytes(Recipe(kind, rank, rank, lokr_factor=4), layer.weight.shape, 200)
    assert sum(kept.values()) == pytest.approx(figure, rel=0.1, abs=16_000)


def test_bases_are_signed_leading_singular_vectors_and_are_computed_once(tmp_path):
    weights, cache = {"a": torch.randn(9, 2, 3).bfloat16(), "thin": torch.randn(2, 7)}, Cache(tmp_path, Watch())
    bases = adapters.leading_bases(weights, 3, cache)
    u, v, matrix = bases["a"]["U"], bases["a"]["V"], weights["a"].flatten(1).float()
    torch.testing.assert_close(u.T @ matrix @ v, torch.linalg.svdvals(matrix)[:3].diag(), atol=1e-5, rtol=0)
    assert (u.max(0).values > -u.min(0).values).all()
    assert bases["thin"]["U"].shape == (2, 3) and not bases["thin"]["V"][:, 2].any()
    torch.testing.assert_close(adapters.leading_bases(weights, 3, cache), bases, atol=0, rtol=0)
    assert (cache.encoded, cache.reused) == (2, 2)


def test_given_bases_are_used_as_they_are_or_refused():
    weights, given = {"a": torch.randn(9, 6)}, {"a": {"U": torch.randn(9, 4), "V": torch.randn(6, 4)}}
    assert torch.equal(adapters.leading_bases(weights, 3, given=given)["a"]["V"], given["a"]["V"][:, :3])
    with pytest.raises(SettingsError, match="lower the rank"):
        adapters.leading_bases(weights, 5, given=given)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda own: own.pop("lora_A"), "lacks layer.lora_A"),
        (lambda own: own.update(magnitude_r=torch.ones(40)), "also has layer.magnitude_r"),
        (lambda own: own.update(lora_B=torch.ones(40, 1)), r"is \[40, 1\], not \[40, 2\]"),
        (lambda own: own.update(lora_B=torch.full((40, 2), torch.nan)), "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(spoil, said):
    group = adapted("lora", nn.Linear(24, 40))
    weights = group.weights()
    spoil(weights["layer"])
    with pytest.raises(SettingsError, match=said):
        group.load(weights, "file")


NAMES = {f"layers.{n}.{part}": n for n in range(12) for part in ("attn.q", "mlp.up")}


def test_ranges_match_whole_numbers_and_exclusion_wins():
    assert list(adapters.choose(NAMES, ["layers.[0-1]"], ["mlp"])) == ["layers.0.attn.q", "layers.1.attn.q"]
    assert list(adapters.choose(NAMES, ["[9-999999999].mlp"]).values()) == [9, 10, 11]
    assert adapters.choose(NAMES) == NAMES


@pytest.mark.parametrize(
    ("include", "exclude", "argument"),
    [(["attn", "layers[0-3]"], [], "include"), ([], ["ml.*"], "exclude"), (["mlp"], ["up"], "exclude")],
)
def test_a_pattern_that_selects_nothing_is_refused(include, exclude, argument):
    with pytest.raises(SettingsError) as refusal:
        adapters.choose(NAMES, include, exclude)
    assert refusal.value.argument == argument
