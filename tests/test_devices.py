"""Nothing assumes the CPU, shown without a GPU."""

import pytest
import torch
from helpers import HEADS, assert_same, examples, twins
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bp_torch as bp
from bp_torch.solvers import scalars
from bp_torch.solvers.recipe import Recipe
from bp_torch.training import Training

SOLVERS = [("lbfgs", None), ("cg", None), ("gd", None), ("gd", 30.0)]


class OneDevice(TorchDispatchMode):
    """Fails as CUDA would. The meta device alone lets a CPU operand through in `mm`."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        # A CPU tensor with no axes is allowed beside any device.
        devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
        assert len(devices) <= 1, f"{operation} mixes {devices}"
        return operation(*args, **(kwargs or {}))


def test_the_guard_catches_mixed_devices():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(2, 2, device="meta") @ torch.ones(2, 2)


@pytest.mark.parametrize(("output", "kind"), HEADS)
def test_the_functions_on_meta(output, kind):
    net = bp.Network([4, 5, 3], output=output).to("meta")
    X, y = examples(dtype=torch.float32, device="meta")
    X.requires_grad_()
    with OneDevice():
        (net.cost(X, y, kind=kind) + net(X).sum()).backward()
        assert net.predict(X).shape == y.shape
    assert all(tensor.grad.is_meta and tensor.grad.shape == tensor.shape for tensor in (X, *net.parameters()))


@pytest.mark.parametrize(("optimizer", "learning_rate"), SOLVERS)
@pytest.mark.parametrize("sizes", [(4, 5, 3), (100, 80, 3)])
def test_solver_steps_on_meta(optimizer, learning_rate, sizes):
    """Meta tensors have no values, so this also shows that a step reads nothing back."""
    net = bp.Network(sizes, device="meta")
    X, y = examples(90, sizes[0], dtype=torch.float32, device="meta")
    with OneDevice():
        descent = Training(net, X, y, 1.0, Recipe(optimizer, learning_rate=learning_rate)).start_solver().descent
        trials = [descent.step() for _ in range(2)]
    assert all(tensor.is_meta for tensor in (descent.params, descent.cost, descent.gradient, *trials[-1]))
    assert descent.params.shape == (net.architecture.parameter_count,)


@pytest.mark.parametrize("settings", [{"optimizer": "adam"}, {"optimizer": "sgd", "momentum": 0.9, "nesterov": True}])
def test_epochs_on_meta(settings):
    X, y = examples(90, dtype=torch.float32, device="meta")
    solver = Training(bp.Network([4, 5, 3], device="meta"), X, y, 1.0, Recipe(**settings, seed=0)).start_solver()
    with torch.inference_mode(), OneDevice():
        assert all(solver.epoch().is_meta for _ in range(2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("optimizer", "learning_rate"), SOLVERS)
def test_scalars_kept_as_tensors_take_the_same_path(optimizer, learning_rate, dtype, monkeypatch):
    """An accelerator's way of deciding, run on the CPU."""
    X, y = examples(40, dtype=dtype)

    def fit():
        records = []
        net = twins(dtype=dtype)[0]
        bp.fit(net, X, y, 0.1, optimizer, 6, learning_rate=learning_rate, on_step=records.append)
        return [record.evaluations for record in records], records[-1].params

    evaluations, params = fit()
    monkeypatch.setattr(scalars, "is_on_host", lambda value: False)
    assert fit()[0] == evaluations
    assert_same(fit()[1], params, 1e3 * torch.finfo(dtype).eps)
