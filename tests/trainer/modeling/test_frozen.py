"""Filling a frozen model from its files, and computing with weights as they are stored."""

import json
import sys

import psutil
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_trainer.modeling import frozen
from woodshed_trainer.modeling.products import product
from woodshed_trainer.runtime.hardware import CPU, Hardware


def build():
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 12), nn.LayerNorm(12), nn.Linear(12, 4, bias=False))
    model.register_buffer("frequencies", torch.tensor([1 / 3]), persistent=False)
    return model


def filled(source, hardware=CPU, **options):
    with frozen.empty():
        model = build()
    frozen.fill(model, source, hardware, **options)
    return model


def stored(dtype=torch.bfloat16):
    return {name: tensor.to(dtype) for name, tensor in build().state_dict().items()}


def write_shards(folder, weights):
    where = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for file in set(where.values()):
        save_file({name: weights[name] for name in weights if where[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_stored_weights_give_float32_outputs_and_gradients(tmp_path, dtype):
    weights, wide = stored(dtype), build()
    write_shards(tmp_path, weights)
    wide.load_state_dict(weights)
    model, x = filled(tmp_path), torch.randn(2, 3, 8, requires_grad=True)
    assert model[0].weight.dtype == model[1].weight.dtype == dtype
    assert model[2].weight.dtype == torch.float32 and model.frequencies == wide.frequencies
    assert not any(p.requires_grad for p in model.parameters())
    torch.testing.assert_close(model(torch.arange(9)), wide(torch.arange(9)))
    torch.testing.assert_close(*(torch.autograd.grad(m[1:](x).square().sum(), x) for m in (model, wide)))


@pytest.mark.parametrize("rows", [1, 2, 8, 40])
def test_a_product_without_a_bias_is_right_for_few_rows_and_for_many(rows):
    torch.manual_seed(0)
    x = torch.randn(2, rows, 24)
    weight = torch.randn(16, 24).bfloat16()
    torch.testing.assert_close(product(x, weight), x @ weight.float().T)


def test_the_backward_pass_keeps_neither_the_input_nor_a_wide_weight():
    layer, kept = filled(stored())[1], []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        layer(torch.randn(3, 8, requires_grad=True))
    assert [tensor.data_ptr() for tensor in kept] == [layer.weight.data_ptr()]


def test_keys_are_renamed_skipped_and_transformed():
    weights = stored(torch.float32)
    source = {f"net.{name}": tensor for name, tensor in weights.items()} | {"other.weight": torch.ones(1)}
    model = filled(
        source,
        rename=lambda key: key.removeprefix("net."),
        skip=("other.",),
        transform=lambda name, tensor: tensor.flip(0) if name == "1.weight" else tensor,
        storage=torch.float16,
    )
    assert torch.equal(model[1].weight, weights["1.weight"].flip(0).half())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bf16_hardware_holds_bf16_weights_and_float32_buffers(device):
    hardware, weights = Hardware(torch.device(device), torch.bfloat16), stored(torch.float32)
    model = filled(weights, hardware)
    with hardware.autocast():
        y = model(torch.arange(9, device=device))
    assert (y.dtype, model[1].weight.dtype, model.frequencies.dtype) == (torch.bfloat16, torch.bfloat16, torch.float32)
    torch.testing.assert_close(y.float().cpu(), filled(weights)(torch.arange(9)), atol=0.05, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="resident pages are counted as Linux counts them")
@pytest.mark.parametrize(("storage", "most"), [(None, 16), (torch.bfloat16, 80)])
def test_a_model_is_resident_only_in_the_precision_that_it_is_held_in(tmp_path, storage, most):
    with frozen.empty():
        model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8)))  # 128 MiB
    save_file({name: torch.ones(p.shape) for name, p in model.state_dict().items()}, tmp_path / "model.safetensors")
    before = psutil.Process().memory_info().rss
    as_stored = frozen.fill(model, tmp_path, storage=storage)
    assert psutil.Process().memory_info().rss - before < most * 2**20
    assert model[7](torch.ones(2048))[0] == 2049 and as_stored["7.weight"].all()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda weights: weights.pop("1.bias"), "lacks the weight 1.bias"),
        (lambda weights: weights.update(extra=torch.ones(1)), "unexpected weight, extra"),
        (lambda weights: weights.update({"1.bias": torch.ones(5)}), r"1.bias shaped \[5\] where its config needs \[12"),
        (lambda weights: weights.update({"1.weight": torch.ones(12, 8, dtype=torch.int8)}), "1.weight quantised"),
    ],
)
def test_weights_that_are_not_the_models_are_refused(spoil, said):
    spoil(weights := stored())
    with pytest.raises(SettingsError, match=said):
        filled(weights)


@pytest.mark.parametrize(
    ("name", "spoil", "said"),
    [
        ("part-0.safetensors", lambda file: file.write_bytes(file.read_bytes()[:-9]), "is damaged"),
        ("part-0.safetensors", lambda file: file.write_bytes(b""), "is damaged"),
        ("part-1.safetensors", lambda file: file.unlink(), "part-1.safetensors"),
        ("model.safetensors.index.json", lambda file: file.write_text("[]"), "index.json"),
        ("model.safetensors.index.json", lambda file: file.unlink(), "no safetensors weights"),
    ],
)
def test_a_damaged_download_is_named(tmp_path, name, spoil, said):
    write_shards(tmp_path, stored())
    spoil(tmp_path / name)
    with pytest.raises(SettingsError, match=said):
        filled(tmp_path)
