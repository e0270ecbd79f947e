import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from woodshed_trainer.modeling import frozen, int8_kernels
from woodshed_trainer.modeling.fused import swiglu
from woodshed_trainer.modeling.int8 import LibraryWeight
from woodshed_trainer.modeling.products import quantise, unquantised

pytestmark = pytest.mark.skipif(not int8_kernels.available(), reason="this build of torch has no int8 kernels")


@pytest.fixture(params=["this CPU's", "any CPU's"])
def kernels(request, monkeypatch):
    if request.param == "any CPU's":
        monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)


def layer_of(inputs, outputs):
    torch.manual_seed(0)
    frozen.freeze(layer := nn.Linear(inputs, outputs))
    return layer


def both_ways(layer, x, gradient, dtype=torch.float32):
    x = x.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        y = layer(x)
    y.backward(gradient.to(y.dtype))
    return y.detach().float(), x.grad


def errors(layer, x, gradient, dtype=torch.float32):
    exact = both_ways(layer, x, gradient)
    quantise(layer)
    rounded = both_ways(layer, x, gradient, dtype)
    return [((ours - right).norm() / right.norm()).item() for ours, right in zip(rounded, exact, strict=True)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("inputs", "outputs"), [(256, 640), (96, 40), (257, 3)])
def test_both_directions_are_within_a_few_percent_at_any_width(inputs, outputs, dtype, kernels):
    layer = layer_of(inputs, outputs)
    assert all(1e-3 < e < 0.03 for e in errors(layer, torch.randn(2, 9, inputs), torch.randn(2, 9, outputs), dtype))


@pytest.mark.parametrize("sizes", [(1, 64, 96), (5, 1, 64), (5, 64, 1), (1, 1, 1), (7, 33, 20)])
def test_the_integer_products_are_exact_even_with_a_side_of_one(sizes, kernels):
    count, inputs, outputs = sizes
    torch.manual_seed(0)
    weight = torch.randint(-63, 64, (outputs, inputs), dtype=torch.int8)
    x, gradient = (torch.randint(-126, 127, (count, side), dtype=torch.int8) for side in (inputs, outputs))
    matrix = int8_kernels.integer_matrix(weight)
    assert torch.equal(matrix.times_transposed(x, torch.ones(outputs), torch.float32), x.float() @ weight.float().T)
    assert torch.equal(matrix.times(gradient, torch.float32), gradient.float() @ weight.float())


def test_outlying_channels_do_not_drown_the_others():
    layer = layer_of(256, 256)
    x = torch.randn(32, 256)
    x[:, 5] *= 60
    layer.weight[:, 5] /= 60
    layer.weight[7] *= 100
    exact = layer(x)
    quantise(layer)
    assert ((layer(x) - exact).norm(dim=0) / exact.norm(dim=0)).max() < 0.05


def test_zeros_stay_zeros_and_what_is_not_finite_shows():
    layer = layer_of(64, 64)
    layer.weight[3] = 0
    quantise(layer)
    x = torch.randn(3, 64)
    x[0], x[1, 0] = 0, torch.inf
    y = layer(x)
    assert torch.equal(y[0], layer.bias)
    assert not y[1].isfinite().any()
    assert y[2].isfinite().all()


def test_the_unquantised_weight_is_still_there_to_be_played():
    layer, x = layer_of(64, 64), torch.randn(3, 64)
    exact = layer(x)
    quantise(layer)
    with unquantised({"only": layer}):
        assert torch.equal(layer(x), exact)
    assert not torch.equal(layer(x), exact)


@pytest.mark.slow
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs an x86 CPU")
def test_without_vnni_the_weights_are_narrowed_so_that_no_sum_overflows():
    program = """
import torch
from woodshed_trainer.modeling import int8, int8_kernels
weight, x = torch.zeros(64, 256), torch.zeros(4, 256)
weight[0, ::64] = x[:, ::64] = 1  # turned, every one of these is at the top of its range
print(int8_kernels.weight_levels(), round(int8.int8_product(x, int8.LibraryWeight(weight))[0, 0].item(), 2))
"""
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=capped, text=True).split() == ["63", "4.0"]


def test_rounding_a_weight_makes_no_wide_copy_of_all_of_it():
    weight = torch.randn(2048, 64, dtype=torch.bfloat16)
    with torch.profiler.profile(profile_memory=True) as profile:
        LibraryWeight(weight)
    assert weight.numel() <= max(event.self_cpu_memory_usage for event in profile.events()) < 4 * weight.numel()


def test_a_rounded_weight_holds_one_byte_for_each_value(kernels):
    weight = torch.randn(512, 512)
    LibraryWeight(weight)  # what is made once and cached does not count
    with torch.profiler.profile(profile_memory=True) as profile:
        rounded = LibraryWeight(weight)
    held = sum(event.self_cpu_memory_usage for event in profile.events())
    assert weight.numel() <= held < 1.1 * weight.numel(), rounded


def test_swiglu_keeps_int8_results_in_half_the_memory_with_nearly_the_same_gradient():
    torch.manual_seed(0)
    gate = torch.randn(8, 64, requires_grad=True)
    up = torch.randn(8, 64, requires_grad=True)
    exact = swiglu(gate, up)
    narrow = swiglu(gate, up, from_int8=True)
    assert torch.equal(narrow, exact)
    assert [kept.itemsize for kept in narrow.grad_fn.saved_tensors] == [2, 2]
    ours, right = (torch.cat(torch.autograd.grad(y.sum(), (gate, up))) for y in (narrow, exact))
    assert (ours - right).norm() < 0.005 * right.norm()
