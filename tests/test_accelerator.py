"""Training as it goes on a GPU. It needs only torch, NumPy and pytest, so it uses nothing from conftest.py.

Each test also runs on the CPU, with the solver told that it is on an accelerator.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import PAIRINGS, accuracy, assert_same, assert_twins_agree, examples, gradients, twins
from read_backs import ReadBacks

import bp_torch as bp
from bp_torch.choices import FULL_BATCH, STOCHASTIC
from bp_torch.objective import Objective
from bp_torch.solvers import scalars
from bp_torch.solvers.recipe import Recipe
from bp_torch.training import Training

NEEDS_GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no NVIDIA GPU")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request, monkeypatch):
    monkeypatch.setattr(scalars, "is_on_host", lambda value: False)
    monkeypatch.setattr("bp_torch.training.one_thread", nullcontext)  # on the CPU it needs threadpoolctl
    return request.param


def test_the_handwritten_gradients_are_autograds(device):
    X, y = examples(device=device)
    for activation, output, kind in PAIRINGS:
        nets = twins(activation=activation, output=output, device=device)
        assert_twins_agree(lambda net, kind=kind: gradients(net.cost(X, y, kind=kind), net), nets)


@pytest.mark.parametrize("rows", [300, 4200])
@pytest.mark.parametrize("optimizer", FULL_BATCH + STOCHASTIC)
def test_a_fit_follows_that_of_the_cpu(optimizer, rows, device, monkeypatch):
    def records(device):
        found, limit = [], 2 if optimizer in STOCHASTIC else 10
        bp.fit(twins(device=device)[0], *examples(rows), 0.1, optimizer, limit, on_step=found.append)
        assert all(record.params.device.type == device for record in found)
        return [(record.evaluations, record.cost, record.params.cpu()) for record in found]

    there = records(device)
    monkeypatch.setattr(scalars, "is_on_host", lambda value: value.is_cpu)
    assert_same(there, records("cpu"), 1e-8)


def test_the_digits_are_learnt_in_full_float32(device):
    X, y = (each.to(device) for each in bp.load_digits())
    flags = lambda: (torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32)  # noqa: E731
    net, seen = bp.Network([400, 25, 10], seed=0, device=device), {flags()}
    result = bp.fit(net, X, y, target_cost=0.32, on_step=lambda _: seen.add(flags()))
    assert result.stop_reason == "target_cost" and result.evaluations < 50 and accuracy(net, X, y) > 0.99
    assert len(seen | {flags()}) == 1
    assert result.cost == pytest.approx(net.double().cpu().cost(X, y).item(), rel=3e-6)  # TF32 keeps three digits


def test_a_sweep_follows_that_of_the_cpu(device, monkeypatch):
    def ends(device):
        members = bp.sweep(*examples(200, device=device), [0.1, 1, 1e4], [[5], [6, 4]], 2, iterations=8).members
        assert all(member.network.weights[0].device.type == device for member in members)
        return [(member.cost, member.validation_cost) for member in members]

    there = ends(device)
    monkeypatch.setattr(scalars, "is_on_host", lambda value: value.is_cpu)
    assert_same(there, ends("cpu"), 1e-8)


def counted(work, short, long):
    """Transfers, decompositions and evaluations that the longer limit adds."""
    counts = []
    for limit in (short, long):
        with ReadBacks() as counter:
            evaluations = work(limit)
        counts.append([counter.transfers, counter.decompositions, evaluations])
    return np.diff(counts, axis=0)[0]


@pytest.mark.parametrize("optimizer", FULL_BATCH)
@pytest.mark.parametrize("networks", [1, 4])
def test_the_host_reads_back_once_in_several_steps(optimizer, networks, device):
    X, y = examples(300, 10, device=device)

    def work(limit):
        found = bp.sweep(X, y, [0.01], [[20]], networks, optimizer=optimizer, iterations=limit, validation=0)
        return max(member.evaluations for member in found.members)

    transfers, decompositions, steps = counted(work, 40, 200)
    assert steps >= 160 and transfers <= steps / 6
    assert decompositions <= (3 * (steps / 10 + 4) if optimizer == "lbfgs" else 0)


@pytest.mark.parametrize("optimizer", STOCHASTIC)
def test_the_host_reads_back_only_at_the_end_of_an_epoch(optimizer, device):
    X, y = examples(320, device=device)
    work = lambda epochs: bp.fit(twins(device=device)[0], X, y, 1, optimizer, epochs, batch_size=8).evaluations  # noqa: E731
    assert counted(work, 2, 5).tolist() == [2 * 3, 0, 40 * 3]


@pytest.mark.parametrize("optimizer", FULL_BATCH)
@pytest.mark.parametrize("stop", [1, 3, 11])
def test_steps_taken_ahead_of_a_stop_leave_no_trace(optimizer, stop, device):
    X, y = examples(60, device=device)

    def training(net, **limits):
        return Training(net, X, y, 0.1, Recipe(optimizer, 20, **limits))

    records = []
    unbroken = training(twins(device=device)[0]).run([records.append])
    first = training(net := twins(device=device)[0], target_cost=records[stop].cost)
    assert first.run().evaluations == records[stop].evaluations
    second = training(net)
    second.go_on_from(first.state())
    resumed = second.run()
    assert torch.equal(resumed.params, unbroken.params) and resumed.evaluations == unbroken.evaluations


def test_a_full_gpu_is_named_with_a_remedy(device, monkeypatch):
    def fail(*_):
        if device == "cuda":
            torch.empty(2**46, device=device)
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Objective, "__call__", fail)
    X, y = examples(device=device)
    for work in (lambda: bp.fit(twins(device=device)[0], X, y), lambda: bp.sweep(X, y)):
        with pytest.raises(torch.OutOfMemoryError, match=r"The GPU ran out of memory; .* fewer rows"):
            work()
