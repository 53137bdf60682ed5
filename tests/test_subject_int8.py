"""Our int8 operations, against bitsandbytes and against arithmetic on Python's own numbers."""

from fractions import Fraction

import pytest
import torch
from bitsandbytes import functional as theirs
from hypothesis import given, settings
from hypothesis import strategies as st

from tunewatch_subjects import int8

SIZES = st.integers(1, 40)


def integers(rows, columns):
    return torch.randint(-128, 128, (rows, columns), dtype=torch.int8)


@pytest.fixture
def activations():
    torch.manual_seed(0)
    x = (0.5 * torch.randn(48, 80)).half()
    x[3, 7], x[20, 7], x[11, 64] = 9.5, -40.0, 3.0
    return x


@settings(max_examples=40, deadline=None, derandomize=True)
@given(SIZES, SIZES, SIZES)
def test_the_product_is_exact_for_any_shape(rows, depth, columns):
    a, b = integers(rows, depth), integers(columns, depth)
    product = int8.igemmlt(a, b)
    assert product.dtype == torch.int32
    assert product.tolist() == [
        [sum(x * y for x, y in zip(row, column, strict=True)) for column in b.tolist()]
        for row in a.tolist()
    ]


def test_the_largest_sums_neither_saturate_nor_round():
    a = torch.full((32, 4096), -128, dtype=torch.int8)
    a[:, 0] = 1
    assert int8.igemmlt(a, a).unique().tolist() == [4095 * 128**2 + 1]


def test_double_quant_rounds_as_exact_fractions_do(activations):
    by_row, by_column, row_scales, column_scales, outliers = int8.double_quant(activations, 3.0)
    assert outliers.nonzero().flatten().tolist() == [7, 64]
    kept = [[Fraction(x) if abs(x) < 3 else 0 for x in row] for row in activations.tolist()]
    assert row_scales.tolist() == [max(map(abs, row)) for row in kept]
    assert column_scales.tolist() == [max(map(abs, column)) for column in zip(*kept, strict=True)]
    half = Fraction(1, 2)
    for i, row in enumerate(kept):
        for j, x in enumerate(row):
            wanted = 0 if j in (7, 64) else 127 * x / Fraction(row_scales[i].item())
            assert abs(by_row[i, j].item() - wanted) <= half
            assert abs(by_column[i, j].item() - 127 * x / Fraction(column_scales[j].item())) <= half


@pytest.mark.parametrize("threshold", [0.0, 3.0])
def test_quantisation_agrees_with_bitsandbytes(activations, threshold):
    values, scales, columns = theirs.int8_vectorwise_quant(activations.clone(), threshold)
    ours = int8.vectorwise_quant(activations, threshold)
    assert torch.equal(ours[0], values) and torch.equal(ours[1], scales)
    assert ours[2].nonzero().flatten().tolist() == ([] if columns is None else columns.tolist())
    by_row, by_column, _, column_scales, _ = int8.double_quant(activations, threshold)
    assert torch.equal(by_row, values)
    # It has no CPU kernel for columns, which are the rows of the transpose.
    ordinary = activations * (activations.abs() < (threshold or torch.inf))
    values, scales, _ = theirs.int8_vectorwise_quant(ordinary.T.contiguous())
    assert torch.equal(by_column, values.T) and torch.equal(column_scales, scales)


def test_a_row_of_zeros_stays_zero():
    values, scales, _ = int8.vectorwise_quant(torch.tensor([[0.0, 0.0], [1.0, -0.25]]))
    assert (values.tolist(), scales.tolist()) == ([[0, 0], [127, -32]], [0, 1])


def test_the_product_and_its_dequantisation_agree_with_bitsandbytes():
    a, b = integers(33, 64), integers(24, 64)
    product = int8.igemmlt(a, b)
    assert torch.equal(product, theirs.int8_linear_matmul(a, b))
    rows, columns, bias = torch.rand(33), torch.rand(24), torch.randn(24).half()
    for each in (bias, None):
        wanted = theirs.int8_mm_dequant(product, rows, columns, bias=each)
        torch.testing.assert_close(int8.mm_dequant(product, rows, columns, each), wanted)


def test_the_five_together_make_a_linear_layer(activations):
    weight = (0.1 * torch.randn(80, 24)).half()
    by_row, _, row_scales, _, outliers = int8.double_quant(activations, 3.0)
    _, by_column, _, column_scales, _ = int8.double_quant(weight)
    stored, columns = int8.transform(by_column), outliers.nonzero().flatten()
    assert stored.is_contiguous() and stored.tolist() == [
        *map(list, zip(*by_column.tolist(), strict=True))
    ]
    most = int8.mm_dequant(int8.igemmlt(by_row, stored), row_scales, column_scales)
    rest = int8.extract_outliers(stored, columns) * column_scales[:, None] / 127
    result, exact = (
        most + activations[:, columns].float() @ rest.T,
        activations.float() @ weight.float(),
    )
    assert (result - exact).norm() < 0.01 * exact.norm() < 0.1 * (most - exact).norm()
