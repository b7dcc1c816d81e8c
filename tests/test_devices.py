"""Nothing assumes the CPU, shown with or without a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from data_helpers import refusal, trained
from helpers import HEADS, assert_same, examples, twins
from read_backs import ReadBacks
from run_helpers import assert_same_run, logged
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bp_torch as bp
from bp_torch.architecture import Architecture
from bp_torch.choices import FULL_BATCH
from bp_torch.objective import Objective
from bp_torch.solvers import scalars
from bp_torch.solvers.method import Method
from bp_torch.solvers.recipe import Recipe
from bp_torch.training import Training

SOLVERS = [("lbfgs", None), ("cg", None), ("gd", None), ("gd", 30.0)]


class OneDevice(TorchDispatchMode):
    """Fails as CUDA would. The meta device alone lets a CPU operand through in `mm`."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        # A CPU tensor with no axes is allowed beside any device.
        devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
        assert len(devices) <= 1, f"{operation} mixes {devices}"
        self.operations.append((operation, [tensor.shape for tensor in tensors]))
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
@pytest.mark.parametrize("stack", [(), (3,)])
def test_solver_steps_on_meta(optimizer, learning_rate, sizes, stack):
    """Meta tensors have no values, so this also shows that a step reads nothing back."""
    shape = Architecture(sizes, "sigmoid", "sigmoid")
    X, y = examples(90, sizes[0], dtype=torch.float32, device="meta")
    with OneDevice():
        objective = Objective(shape, X, y, 1.0, "cross_entropy", like=X)
        method = Method(objective, None, Recipe(optimizer, learning_rate=learning_rate))
        descent = (method.with_lambda(X.new_ones(3, 1)) if stack else method).descent(
            X.new_ones(*stack, shape.parameter_count)
        )
        trials = [descent.step() for _ in range(2)]
    assert all(tensor.is_meta for tensor in (descent.params, descent.cost, descent.gradient, *trials[-1]))
    assert descent.params.shape == (*stack, shape.parameter_count)


@pytest.mark.parametrize("optimizer", FULL_BATCH)
def test_a_step_makes_the_same_operations_whatever_it_finds(optimizer, monkeypatch):
    """As a CUDA graph needs."""
    monkeypatch.setattr(scalars, "is_on_host", lambda value: False)

    def steps(scale):
        X, y = examples(40)
        descent = Training(twins()[0], scale * X, y, 0.1, Recipe(optimizer)).start_solver().descent
        with OneDevice() as guard:
            verdicts = [bool(each) for each in [descent.step().accepted for _ in range(12)]]
        return guard.operations, verdicts

    (operations, verdicts), (other_operations, other_verdicts) = steps(1), steps(300)
    assert operations == other_operations and verdicts != other_verdicts


@pytest.mark.parametrize(
    "settings", [{"optimizer": "adam"}, {"optimizer": "sgd"}, {"optimizer": "sgd", "momentum": 0.9, "nesterov": True}]
)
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


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_command_reads_back_every_few_steps_and_writes_the_same_run(device, monkeypatch):
    monkeypatch.setattr(scalars, "is_on_host", lambda value: False)
    options = ["--hidden", 8, "--device", device, "--iterations"]

    def read_backs(iterations, out):
        with ReadBacks() as counter:
            evaluations = trained(*options, iterations, out=out)["evaluations"]
        return np.array([counter.transfers, evaluations])

    transfers, steps = read_backs(90, "long") - read_backs(33, "short")
    assert transfers <= steps / 2
    assert trained("--resume", "--iterations", 90, out="short")
    assert_same_run("short", "long")
    assert [step for step, _ in logged("long")["gradient_norm/layer_2"]] == list(range(91))
    assert bp.load("long").network.weights[0].is_cpu


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize("name", ["train", "sweep"])
def test_a_full_gpu_is_named_in_a_line(name, monkeypatch, capsys):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nGPU 0 has…")

    monkeypatch.setattr(Objective, "__call__", fail)
    assert "the GPU ran out of memory" in refusal(capsys, name, "--out", "run")


def test_the_gpu_script_and_its_tests_need_only_torch_numpy_and_pytest():
    others = "h5py hypothesis matplotlib pandas PIL psutil safetensors scipy sklearn tensorboard threadpoolctl tqdm"
    program = f"""
import sys
sys.modules.update(dict.fromkeys({others.split()}))
sys.path[:0] = ["scripts", "tests"]
import gpu, test_accelerator, bp_torch as bp
X, y = bp.load_digits()
bp.fit(bp.Network([400, 3, 10]), X, y, iterations=2)
print(len(bp.sweep(X[::50], y[::50], [1], [3], 2, iterations=2).members))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True) == "2\n"
