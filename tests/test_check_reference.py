"""Kernels in low precision, checked against a plain version."""

import pytest
import torch
from check_helpers import altered, entry_times, moved, normal, only_in, summary
from faults import FAULTS
from stock_modules import STOCK
from torch import nn
from torch.nn import functional

import bp_torch as bp

pytestmark = pytest.mark.usefixtures("seeded")
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])


def plain_attention(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


@DTYPES
def test_fused_attention(dtype, device):
    inputs = [normal(2, 4, 64, 32, dtype=dtype, device=device) for _ in range(3)]
    report = bp.assert_gradients(
        only_in(dtype, functional.scaled_dot_product_attention), *inputs, reference=plain_attention
    )
    assert len(report.verdicts) == 3


@DTYPES
@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda grad: 1.2 * grad, "factor"),
        (lambda grad: grad / 16, "batch_size"),
        (torch.neg, "sign"),
        (torch.t, "transposed"),
        (entry_times((5, 7), 1.5), "entry"),
        (entry_times(5, 0), "row"),
    ],
)
def test_faults_in_a_kernel(dtype, change, kind, device):
    x = normal(16, 16, scale=0.3, dtype=dtype, device=device)
    kernel = only_in(dtype, lambda x: altered(x, change).exp())
    assert summary(bp.check_gradients(kernel, x, reference=torch.exp)) == [("x", kind)]


def test_the_tolerance_follows_the_dtype():
    def check(dtype, factor):
        f = lambda x: altered(x, lambda grad: factor * grad).tanh()  # noqa: E731
        return bp.check_gradients(f, normal(30, 20, dtype=dtype), reference=torch.tanh).status

    assert [check(dtype, 1.001) for dtype in (torch.float32, torch.bfloat16)] == ["wrong", "right"]
    assert [check(torch.float16, 1.02), check(torch.bfloat16, 1.05)] == ["wrong", "wrong"]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_the_planted_faults_in_float32(fault):
    f, inputs = fault.build(True)
    report = bp.check_gradients(f, *moved(inputs, "cpu", torch.float32), reference=lambda *given: f(*given[:-1], ""))
    assert (fault.tensor, fault.kind) in summary(report)


@DTYPES
@pytest.mark.parametrize(
    "name", ["Linear, BatchNorm1d", "LayerNorm", "MultiheadAttention", "MaxPool2d", "GRU", "L1Loss"]
)
def test_a_module_against_a_fresh_one(name, dtype, device):
    """The reference is given the kernel's weights."""
    for _ in range(5):
        module, inputs = STOCK[name]()
        bp.assert_gradients(
            module.to(device, dtype), *moved(inputs, device, dtype), reference=STOCK[name]()[0].to(device)
        )


def test_another_slope_on_a_kink():
    report = bp.assert_gradients(lambda x: x.where(x >= 0, 0), torch.tensor([0.0, 1, -1]).half(), reference=nn.ReLU())
    assert "kink" in str(report)


def test_a_kernel_that_computes_something_else():
    assert summary(bp.check_gradients(torch.sin, torch.randn(5), reference=torch.tanh)) == [("output", "forward")]


def test_a_kernel_that_is_slightly_another_function_is_not_taken_for_a_rounded_one():
    report = bp.check_gradients(nn.GELU("tanh"), torch.randn(50), reference=nn.GELU())
    assert summary(report) == [("output", "forward")]


def test_half_precision_inside_a_float32_kernel(device):
    def product(x, w):
        with torch.autocast(device, torch.bfloat16):
            return (x @ w).float()

    x, w = torch.randn(2, 32, 32, device=device)
    assert "as if in bfloat16" in str(bp.assert_gradients(product, x, w, reference=lambda x, w: x.float() @ w))
    report = bp.check_gradients(lambda x, w: product(x, altered(w, torch.t)), x, w, reference=torch.mm)
    assert summary(report) == [("w", "transposed")]


def test_one_row_dropped_from_a_long_sum_in_bfloat16():
    def add(x, bias):
        return x + altered(bias.expand_as(x), entry_times(-1, 0))

    x, bias = torch.randn(256, 1024).bfloat16(), torch.randn(1024).bfloat16()
    assert [finding.name for finding in bp.check_gradients(add, x, bias, reference=torch.add).findings] == ["bias"]


def test_the_reference_draws_the_same_random_numbers():
    bp.assert_gradients(nn.Dropout(), torch.randn(20, 20), reference=nn.Dropout())
