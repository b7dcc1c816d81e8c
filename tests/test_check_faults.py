"""The checker finds planted faults, names their tensors and entries, and says what they are."""

import math

import pytest
import torch
from check_helpers import altered, entry_times, moved, normal, only_in, summary
from faults import FAULTS
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import bp_torch as bp

pytestmark = pytest.mark.usefixtures("seeded")
EACH_FAULT = pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)


def gradients(f, inputs, upstream):
    return torch.autograd.grad(f(*inputs), [x for x in inputs if getattr(x, "requires_grad", False)], upstream)


@EACH_FAULT
def test_a_planted_fault_is_found_and_diagnosed(fault, device):
    for seed in range(3):
        torch.manual_seed(seed)
        f, inputs = fault.build(True)
        report = bp.check_gradients(f, *moved(inputs, device))
        assert report.status == "wrong" and not report.ok and not report
        (finding,) = [finding for finding in report.findings if finding.name == fault.tensor]
        assert finding.kind == fault.kind
        assert fault.index in (None, finding.index)
        assert fault.tensor in str(report)


@EACH_FAULT
def test_the_same_function_without_the_fault_passes(fault, device):
    f, inputs = fault.build(False)
    bp.assert_gradients(f, *moved(inputs, device))


@pytest.mark.parametrize("fault", [f for f in FAULTS if f.name.startswith("Network") and f.kind != "upstream"])
def test_exactly_the_wrong_tensors_are_named_each_with_its_worst_entry(fault):
    f, inputs = fault.build(True)
    given, expected = gradients(f, inputs, None), gradients(f, (*inputs[:-1], ""), None)
    verdicts = bp.check_gradients(f, *inputs).verdicts
    assert [verdict.name for verdict in verdicts] == ["W1", "b1", "W2", "b2"]
    for verdict, wrong, right in zip(verdicts, given, expected, strict=True):
        assert verdict.status == ("right" if torch.allclose(wrong, right) else "wrong")
        if verdict.status == "wrong":
            assert (wrong - right)[verdict.index].abs() == (wrong - right).abs().max()
            assert verdict.given == wrong[verdict.index]
            assert verdict.expected == pytest.approx(right[verdict.index].item(), abs=1e-9)


# The first is on a corner pixel, where the gradient is little more than the penalty's.
@pytest.mark.parametrize(("layer", "index"), [(0, (3, 0)), (0, (17, 210)), (1, (9, 24))])
def test_one_entry_of_the_digit_network_is_half_as_large_again(layer, index, digits, device):
    net = bp.Network([400, 25, 10], seed=0, device=device)
    net.weights[layer].register_hook(lambda grad: entry_times(index, 1.5)(grad.clone()))
    X, y = (values[::10].to(device) for values in digits)
    (finding,) = bp.check_gradients(net, X, y).findings
    assert (finding.name, finding.index, finding.kind) == (f"layers.{layer}.weight", index, "entry")
    assert finding.given / finding.expected == pytest.approx(1.5, rel=1e-3)


def test_a_right_input_gradient_with_a_wrong_bias_gradient():
    class Layer(nn.Linear):
        def forward(self, x):
            return x @ self.weight.T + altered(self.bias, lambda grad: grad.roll(1))

    report = bp.check_gradients(Layer(4, 5), torch.randn(3, 4))
    assert {verdict.name: verdict.status for verdict in report.verdicts} == {
        "weight": "right",
        "bias": "wrong",
        "x": "right",
    }
    assert "No known pattern fits" in report.findings[0].diagnosis
    with pytest.raises(AssertionError, match=r"Wrong: bias(.|\n)*Worst entry found, \[\d\]: given .*, expected"):
        bp.assert_gradients(Layer(4, 5), torch.randn(3, 4))


@given(shape=st.lists(st.integers(2, 6), min_size=1, max_size=3), exponent=st.integers(-60, 60), data=st.data())
def test_any_one_entry_is_found_at_any_scale(shape, exponent, data):
    index = tuple(data.draw(st.integers(0, size - 1)) for size in shape)
    x = normal(*shape, scale=10.0**exponent, mean=5 * 10.0**exponent)
    (finding,) = bp.check_gradients(lambda x: altered(x, entry_times(index, 1.01)) ** 3, x).findings
    assert (finding.kind, finding.index) == ("entry", index)


@given(st.floats(-6, 6).filter(lambda exponent: abs(exponent) > 1e-4), st.sampled_from([1, -1]))
def test_any_factor_is_measured(exponent, sign):
    factor = sign * math.e**exponent
    (finding,) = bp.check_gradients(lambda x: altered(x, lambda grad: factor * grad).sin(), normal(7, 3)).findings
    assert finding.kind == "factor" and "batch" not in finding.diagnosis
    assert finding.given / finding.expected == pytest.approx(factor)


def test_the_worst_of_a_few_wrong_entries_in_a_large_tensor():
    factors = torch.ones(70, 90, dtype=torch.float64)
    factors[3, 4], factors[50, 60], factors[51, 7] = 2, 3, 2
    (finding,) = bp.check_gradients(lambda x: altered(x, lambda grad: grad * factors).sum(), normal(70, 90)).findings
    assert (finding.kind, finding.index, finding.given) == ("unknown", (50, 60), 3)


def test_one_number_is_not_called_a_multiple_of_another():
    assert summary(bp.check_gradients(lambda x: altered(x, lambda g: 1.37 * g).sin(), normal())) == [("x", "unknown")]


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        (lambda x: x.detach().sin(), "missing"),
        (lambda x: x.detach().sin() + x - x.detach(), "unknown"),
        (lambda x: (x.abs() + 9).detach().sign() + x - x.detach(), "spurious"),
        (lambda x: altered(x, lambda grad: grad * torch.rand_like(grad)), "unrepeatable"),
        (lambda x: altered(x, torch.relu).sum(), "upstream"),
        (lambda x: altered(x, lambda grad: grad.flip(0)).sin(), "flipped"),
        (lambda x: 1e30 + altered(x, lambda grad: -grad), "sign"),
        (lambda x: (1e7 * x[:3].sin(), 1e-3 * altered(x, lambda grad: 2 * grad).cos()), "factor"),
        (lambda x: altered(x.relu(), lambda grad: grad) + altered(x, lambda grad: grad / 0), "nan"),
    ],
)
def test_other_faults(f, kind):
    assert summary(bp.check_gradients(f, normal(8))) == [("x", kind)]


def test_nan_the_second_time():
    factors = iter([1])
    report = bp.check_gradients(lambda x: altered(x, lambda grad: grad * next(factors, math.nan)), normal(3))
    assert summary(report) == [("x", "unrepeatable")]


def test_a_kink_does_not_hide_a_fault():
    x = torch.tensor([0.0, 1, -2, 0, 3], requires_grad=True)
    (finding,) = bp.check_gradients(lambda x: altered(x, entry_times(4, 1.5)).relu(), x).findings
    assert (finding.kind, finding.index) == ("entry", (4,))
    # With every entry on the kink, the wrong slope shows on one side only.
    leaky = bp.check_gradients(lambda x: x.relu() + 0.1 * x.clamp(max=0).detach(), torch.zeros(1))
    assert leaky.status == "wrong"


@pytest.mark.parametrize("reference", [None, torch.relu])
@pytest.mark.parametrize(("slope", "status"), [(0.5, "right"), (1, "right"), (3, "wrong"), (-1, "wrong")])
def test_on_a_kink_the_slope_must_lie_between_those_of_its_sides(slope, status, reference):
    x = torch.tensor([2.0, 0, -1])
    report = bp.check_gradients(
        lambda x: altered(x, entry_times(1, slope if x[1] == 0 else 1)).where(x >= 0, 0), x, reference=reference
    )
    assert (report.status, report.verdicts[0].kind) == (status, "kink")


@pytest.mark.parametrize("reference", [None, lambda x: x.amax(1)])
def test_tied_entries_that_each_get_the_whole_gradient(reference):
    def largest(x):
        return altered(x, lambda grad: grad * (grad != 0).sum(1, keepdim=True)).amax(1)

    assert summary(bp.check_gradients(largest, torch.ones(3, 4), reference=reference)) == [("x", "ties")]


class AssumesContiguous(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, careless_with):
        ctx.x, ctx.careless_with = x, careless_with
        return x * x

    @staticmethod
    def backward(ctx, grad):
        tensors = {"x": ctx.x, "grad": grad}
        tensors[ctx.careless_with] = tensors[ctx.careless_with].as_strided(grad.shape, (grad.shape[1], 1))
        return 2 * tensors["x"] * tensors["grad"], None


def test_strides(device):
    x = normal(5, 8, dtype=torch.float32, device=device)
    bp.assert_gradients(AssumesContiguous, x, "x")
    assert bp.check_gradients(AssumesContiguous, x[:, :4], "x").status == "wrong"
    assert summary(bp.check_gradients(AssumesContiguous, x, "grad")) == [("x", "strides")]


def test_the_upstream_gradient_of_one_output_is_ignored():
    (finding,) = bp.check_gradients(lambda x: (x.sin(), altered(x, torch.zeros_like).exp()), normal(7)).findings
    assert finding.kind == "upstream" and "output[1]" in finding.diagnosis


def test_a_fault_in_the_small_outputs_of_a_wide_range():
    x = torch.linspace(-5, 25, 20)
    assert bp.check_gradients(lambda x: altered(x, entry_times(slice(3), -1)).exp(), x).findings[0].index[0] < 3


def test_a_tiny_entry_is_not_blamed_for_its_rounding():
    x = torch.tensor([1e-10, 0.3, 0.7, 0.9])
    (finding,) = bp.check_gradients(lambda x: altered(x, entry_times(slice(2, 4), 2)).log().sum(), x).findings
    assert finding.index == (2,)


def in_float32(change):
    return lambda grad: change(grad) if grad.dtype == torch.float32 else grad


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (torch.zeros_like, "zero"),
        (torch.neg, "sign"),
        (entry_times((99, 99), 1.5), "entry"),
        (entry_times(99, 0), "row"),
    ],
)
def test_a_branch_for_float32_alone_with_a_small_gradient(change, kind):
    report = bp.check_gradients(lambda x: altered(x, in_float32(change)).exp().mean(), 0.3 * torch.randn(100, 100))
    assert summary(report) == [("x", kind)]


def test_a_branch_for_float32_alone_that_ignores_the_upstream_gradient():
    report = bp.check_gradients(lambda x: altered(x.sin().sum(), in_float32(torch.ones_like)), torch.randn(4, 4))
    assert summary(report) == [("x", "upstream")]


def test_a_crash_is_not_avoided_by_checking_less():
    report = bp.check_gradients(lambda x, w: x @ altered(w, torch.t).T, torch.randn(8, 5), torch.randn(3, 5))
    assert summary(report) == [("w", "transposed")]


def test_a_branch_for_half_precision_alone():
    def f(x):
        return altered(x, lambda grad: grad * (1.2 if grad.dtype == torch.bfloat16 else 1)).sin()

    assert summary(bp.check_gradients(f, torch.randn(7, 9).bfloat16())) == [("x", "factor")]


def test_a_wrong_value_at_one_point_of_a_smooth_function():
    def softplus(x):
        return x.relu() + torch.log1p(torch.exp(-x.abs()))

    (finding,) = bp.check_gradients(lambda x: softplus(x).sum(), torch.tensor([1.0, 0, -2])).findings
    assert (finding.index, finding.given, finding.expected) == ((1,), 0, pytest.approx(0.5))


def test_a_kernel_for_float32_alone_is_checked_in_float32(device):
    kernel = only_in(torch.float32, lambda x: altered(x, entry_times((2, 3), 1.5)).exp())
    report = bp.check_gradients(kernel, normal(5, 6, scale=0.3, dtype=torch.float32, device=device))
    assert [(finding.kind, finding.index) for finding in report.findings] == [("entry", (2, 3))]
    assert "Checked in float32" in str(report)


def test_a_fault_that_float64_hides():
    def softplus(x):
        return altered(x, lambda grad: grad * (x.exp() / x.exp()).detach()).logaddexp(torch.zeros(()))

    def two_branches(x):
        return altered(x, lambda grad: grad * (2 if grad.dtype == torch.float32 else 1)).sin()

    for f, x, kind in ((softplus, torch.tensor([1.0, 100]), "nan"), (two_branches, torch.randn(5), "factor")):
        bp.assert_gradients(f, x.double())
        (finding,) = bp.check_gradients(f, x).findings
        assert finding.kind == kind and "right in float64, but differs in float32" in finding.diagnosis


def test_a_backward_pass_that_fails_is_reported():
    (finding,) = bp.check_gradients(lambda x: altered(x, lambda grad: grad.no_such_method()), normal(3)).findings
    assert "no_such_method" in finding.diagnosis
    assert summary(bp.check_gradients(lambda x: altered(x, lambda grad: grad[:2]), normal(3))) == [("x", "shape")]


def test_a_small_network_is_settled_by_one_measurement():
    net = nn.Sequential(nn.Linear(4, 5), nn.Sigmoid(), nn.Linear(5, 3))
    assert bp.assert_gradients(net, torch.randn(10, 4)).evaluations == 10


@pytest.mark.parametrize("weight", [1, 1e-4, 1e-7, 1e-10])
def test_a_fault_in_a_tensor_of_little_weight_is_not_drowned_by_the_others(weight):
    def f(x, y):
        return x.sin().sum() + weight * altered(y, entry_times(2, 1.5)).exp().sum()

    assert summary(bp.check_gradients(f, normal(9), normal(4, scale=0.1))) == [("y", "entry")]


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
def test_a_million_parameters_take_a_few_hundred_evaluations(activation, device):
    net = nn.Sequential(nn.Linear(1000, 990), activation(), nn.Linear(990, 10)).to(device)
    x = torch.randn(8, 1000, device=device)
    assert bp.assert_gradients(net, x).evaluations < 150
    net[0].weight.register_hook(lambda grad: grad + 0.01 * _unit(grad, (700, 123)) * grad.sum())
    report = bp.check_gradients(net, x)
    assert [(finding.name, finding.index) for finding in report.findings] == [("0.weight", (700, 123))]
    assert report.evaluations < 300


def _unit(like, index):
    unit = torch.zeros_like(like)
    unit[index] = 1
    return unit
