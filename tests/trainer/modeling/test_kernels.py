"""Each compiled kernel against plain integers or torch. `test_on_avx2` runs the products again on the other tile."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from tests.support import ROOT
from woodshed_trainer.adapters.dropout import dropped_product
from woodshed_trainer.modeling import constants, fused, int8_rounding, kernels
from woodshed_trainer.modeling.int8 import CompiledWeight, LibraryWeight, int8_weight
from woodshed_trainer.modeling.mapped import read_weights
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache

pytestmark = pytest.mark.skipif(not kernels.instructions(), reason="the kernels are for x86-64 with AVX2")
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
SIDES = st.sampled_from([64, 128, 192, 576])


def filled(kind, rows, columns, most):
    """Integers within `most`. All but the first kind are built so that a sum of 16 bits would overflow."""
    signs = torch.randint(2, (columns,)) * 2 - 1
    values = {
        "random": lambda: torch.randint(-most, most + 1, (rows, columns)),
        "largest": lambda: torch.full((rows, columns), most),
        "smallest": lambda: torch.full((rows, columns), -most),
        "one lane": lambda: (most * (torch.arange(columns) % 4 < 2)).expand(rows, -1),
        "signs": lambda: (most * signs).expand(rows, -1),
    }
    return values[kind]().float()


KINDS = st.sampled_from(["random", "largest", "smallest", "one lane", "signs"])


@quick
@given(rows=st.integers(1, 14), inputs=SIDES, outputs=SIDES, kinds=st.tuples(KINDS, KINDS), transposed=st.booleans())
def test_the_product_is_that_of_plain_integers(rows, inputs, outputs, kinds, transposed):
    from woodshed_trainer.modeling.kernels import product, tiles

    torch.manual_seed(rows)
    weights = filled(kinds[0], outputs, inputs, product.WEIGHT_LEVELS)
    torch.manual_seed(rows)  # so that the signs line up with the weights'
    levels = filled(kinds[1], rows, inputs, 127)
    levels[:, ::128] = 127
    matrix = (weights if transposed else weights.T).to(torch.int8).contiguous()
    longest = product.longest_inputs(matrix)[0 if transposed else 1]
    entering = product.Side(torch.ones(inputs), torch.ones(inputs), longest)
    leaving = product.Side(torch.ones(outputs), torch.ones(outputs), 0)
    found = product.times(int8_rounding.rotated(levels) / 64, matrix, entering, leaving, transposed=transposed)

    exact = 0
    for run, own in zip(levels.double().split(128, 1), weights.long().split(128, 1), strict=True):
        lanes = run.view(rows, -1, 2, 2).square().sum((1, 3)).sqrt()
        scales = (lanes.amax(1, keepdim=True) / longest).clamp(min=1) if tiles.NARROW_SUMS else 1
        exact += scales * ((run / scales).round().long() @ own.T)
    assert (int8_rounding.rotated(found) / 64 - exact).abs().max() <= 1e-5 * exact.abs().max()


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_a_weight_is_within_a_few_percent_both_ways_and_shows_what_is_not_finite(size):
    torch.manual_seed(0)
    weight = torch.randn(192, 576)
    weight[:, 5] *= 50
    compiled = CompiledWeight(weight)
    for multiply, matrix in ((compiled.forward, weight.T), (compiled.backward, weight)):
        x = size * torch.randn(2, 7, len(matrix))
        x[0, 0] = 0
        x[0, 1, 3] = torch.nan
        x[0, 2, 3] = torch.inf
        found = multiply(x) / size
        exact = x[1] / size @ matrix
        assert 1e-3 < (found[1] - exact).norm() / exact.norm() < 0.04
        assert not found[0, 0].any()
        assert not found[0, 1:3].isfinite().any()
        assert found[0, 3:].isfinite().all()


@pytest.mark.slow
@pytest.mark.skipif(kernels.instructions() == "avx2", reason="the tests above have used that tile")
def test_on_avx2():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "plain_integers or few_percent"]
    ran = subprocess.run(command, env=os.environ | {"ATEN_CPU_CAPABILITY": "avx2"}, cwd=ROOT, capture_output=True)
    assert b"4 passed" in ran.stdout, ran.stdout.decode()


def test_an_odd_weight_is_left_to_the_library():
    kinds = [type(int8_weight(torch.ones(shape), True)) for shape in ((128, 64), (128, 65), (96, 64))]
    assert kinds == [CompiledWeight, LibraryWeight, LibraryWeight]


def test_a_mapped_weight_is_rounded_once_and_again_if_the_entry_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(int8_rounding, "_SPARE_DISK", 0)
    save_file({"a": torch.randn(512, 512), "b": torch.randn(512, 512)}, tmp_path / "model.safetensors")
    weights = read_weights(tmp_path / "model.safetensors")
    cache = Cache(tmp_path / "cache", Watch())
    x = torch.randn(3, 512)
    expected = {name: CompiledWeight(weight).forward(x) for name, weight in weights.items()}

    def all_agree():
        return all(torch.equal(CompiledWeight(weights[name], cache).forward(x), expected[name]) for name in weights)

    assert all_agree()
    with monkeypatch.context() as patch:
        patch.delattr(int8_rounding, "_rounded")
        assert all_agree()
    first, _second = (tmp_path / "cache" / "rounded-weights").iterdir()
    first.write_bytes(first.read_bytes()[:-1000] + bytes(1000))
    assert all_agree()


def normed(x, gain, shift):
    return fused.rms_norm(x, gain[0], 1e-6, shift[0])


def turned(x, _gain, _shift):
    heads = x[:, :1024].unflatten(1, (8, 128))
    return fused.rotate(heads, fused.rotary_positions(len(x), 128, 96, 1e4, x.device))


def gated(gate, up, _shift):
    return fused.swiglu(gate, up)


def dropped(x, weight, _shift):
    torch.manual_seed(1)
    return dropped_product(x, weight[:8], 0.25)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("step", [normed, turned, gated, dropped])
@settings(quick, max_examples=4)
@given(rows=st.integers(64, 70), width=st.integers(1024, 1043), size=st.sampled_from([1e-3, 1, 300]))
def test_a_compiled_step_and_its_gradient_are_torchs(step, dtype, error, rows, width, size):
    torch.manual_seed(rows)
    inputs = [(size * torch.randn(rows, width)).to(dtype) for _ in range(3)]

    def results(dtype):
        own = [each.to(dtype, copy=True).requires_grad_() for each in inputs]
        y = step(*own)
        gradient = torch.arange(y.numel()).view(y.shape).sin().bfloat16().to(dtype)
        return y, *torch.autograd.grad(y, own, gradient, materialize_grads=True)

    assert kernels.suit(inputs[0], width)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "suit", lambda x, channels: False)
        expected = results(torch.float32)
    for found, right in zip(results(dtype), expected, strict=True):
        assert (found - right).norm() <= error * right.norm()


def test_a_constant_is_worked_out_once_for_the_same_objects_and_only_while_sampling():
    first = torch.ones(2)
    with constants.sampling():
        made = [constants.once(torch.neg, each) for each in (first, first, first.clone())]
    assert made[0] is made[1] is not made[2]
    assert constants.once(torch.neg, first) is not made[0]
