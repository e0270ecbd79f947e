"""The products of one or two rows, against plain ones in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from woodshed_trainer.modeling import kernels, products
from woodshed_trainer.modeling.int8_rounding import SPREAD, rotated

pytestmark = [pytest.mark.skipif(not kernels.instructions(), reason="this CPU has no kernels"), pytest.mark.slow]


def error(actual, expected):
    assert actual.shape == expected.shape
    return ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max()


def in_int8(x, integers, column_lengths, scales, row_lengths):
    from woodshed_trainer.modeling.kernels import compiling, few_rows

    out = torch.empty(len(x), len(integers))
    compiling.launch(few_rows.times_int8, x, integers, column_lengths, scales, row_lengths, out)
    return out


def plainly(x, integers, column_lengths, scales, row_lengths):
    return rotated(rotated(x.double() * column_lengths) @ integers.double().T * scales) * row_lengths


@settings(max_examples=30, deadline=None)
@given(rows=st.integers(1, 2), outputs=st.integers(64, 200), steps=st.integers(32, 50), first=st.integers(0, 5))
def test_a_product_with_stored_weights_is_exact(rows, outputs, steps, first):
    torch.manual_seed(outputs)
    weight = torch.randn(first + outputs, 32 * steps).bfloat16()[first:]
    x = torch.randn(rows, 1, 32 * steps)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.delattr(products, "_widened_in_tiles")
        actual = products.product(x, weight)
    torch.testing.assert_close(actual.double(), x.double() @ weight.double().T, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    "weight", [torch.randn(70, 1030).bfloat16(), torch.randn(1024, 70).bfloat16().T, torch.randn(70, 1024).half()]
)
def test_weights_that_the_kernel_can_t_read_are_multiplied_all_the_same(weight):
    x = torch.randn(2, weight.shape[1])
    with torch.no_grad():
        assert error(products.product(x, weight), x.double() @ weight.double().T) < 1e-5


@settings(max_examples=30, deadline=None)
@given(rows=st.integers(1, 2), outputs=st.integers(1, 3), inputs=st.integers(1, 40), power=st.integers(-20, 20))
def test_a_product_with_int8_weights_is_the_plain_one(rows, outputs, inputs, power):
    torch.manual_seed(inputs)
    integers = torch.randint(-127, 128, (SPREAD * outputs, SPREAD * inputs), dtype=torch.int8)
    parts = integers, torch.rand(SPREAD * inputs), torch.rand(SPREAD * outputs), torch.rand(SPREAD * outputs)
    x = torch.randn(rows, SPREAD * inputs) * torch.tensor([[10.0**power], [1]])[:rows]
    assert error(in_int8(x, *parts), plainly(x, *parts)) < 2e-4


@pytest.mark.parametrize("width", [64, 4096, 4160, 9728, 65536])
def test_no_input_overflows_the_sums(width):
    """After the rotation every input is at its extreme, with the sign of a weight that is at its own."""
    torch.manual_seed(0)
    signs = torch.randint(2, (width,)) * 2 - 1
    parts = (127 * signs).to(torch.int8).repeat(SPREAD, 1), torch.ones(width), torch.ones(SPREAD), torch.ones(SPREAD)
    x = rotated(torch.stack([signs, -signs]).float())
    assert error(in_int8(x, *parts), plainly(x, *parts)) < 1e-5


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_row_of_zeros_gives_zeros_and_one_that_is_not_finite_stays_so(value):
    x = torch.zeros(2, 512)
    x[1, 300] = value
    zeros, spoilt = in_int8(x, torch.ones(64, 512, dtype=torch.int8), torch.ones(512), torch.ones(64), torch.ones(64))
    assert not zeros.any()
    assert not spoilt.isfinite().any()
