"""What a checkpoint holds and when it is taken, through `fit`."""

import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import PAIRINGS, assert_same, examples, twins
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import assert_same_run, files, summary

import bp_torch as bp
from bp_torch import signals
from bp_torch.runs import saver
from bp_torch.solvers import scalars
from bp_torch.solvers.full_batch import FullBatch

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
SOLVERS = [("lbfgs", None), ("cg", None), ("gd", None), ("gd", 3.0)]


@given(
    st.sampled_from(PAIRINGS),
    st.sampled_from(SOLVERS),
    st.sampled_from([torch.float32, torch.float64]),
    st.sampled_from([(4, 3), (4, 5, 3), (70, 66, 2, 3)]),
    st.lists(st.integers(0, 25), min_size=1, max_size=3),
)
def test_a_fit_in_stages_is_the_fit_in_one(tmp_path_factory, device, pairing, solver, dtype, sizes, stages):
    folder, (activation, output, kind) = tmp_path_factory.mktemp("stages"), pairing
    X, y = examples(50, sizes[0], dtype=dtype)

    def fit(name, iterations, seed):
        net = bp.Network(sizes, activation, output, seed=seed, dtype=dtype, device=device)
        options = {"kind": kind, "learning_rate": solver[1], "log_dir": folder / name, "resume": True}
        bp.fit(net, X, y, 0.1, solver[0], iterations, **options)
        return net.thetas()

    for stage, iterations in enumerate(sorted(stages)):
        fit("staged", iterations, seed=stage)  # only the first stage's weights are used
    assert_same(fit("staged", 25, seed=9), fit("whole", 25, seed=0), 0)
    assert_same_run(folder / "staged", folder / "whole")


@pytest.mark.parametrize(("optimizer", "learning_rate"), SOLVERS)
def test_a_checkpoint_moves_between_the_two_ways_of_holding_scalars(optimizer, learning_rate, monkeypatch):
    """As between a GPU and a CPU."""

    def fit(iterations, **options):
        return bp.fit(twins()[0], *examples(40), 0.1, optimizer, iterations, learning_rate=learning_rate, **options)

    whole = fit(9)
    for iterations, is_on_host in ((3, False), (6, True), (9, False)):
        monkeypatch.setattr(scalars, "is_on_host", lambda _, answer=is_on_host: answer)
        result = fit(iterations, log_dir="run", resume=True)
    assert result.evaluations == whole.evaluations
    assert_same(result.params, whole.params, 1e-10)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"net": twins((4, 6, 3))[0]}, r"sizes \[4, 5, 3\], not \[4, 6, 3\]"),
        ({"net": twins(dtype=torch.float32)[0]}, "dtype float64, not float32"),
        ({"lam": 2}, "lambda 1.0, not 2.0"),
        ({"optimizer": "cg"}, "optimizer lbfgs, not cg"),
        ({"X": examples(40, seed=1)[0]}, "other data.*values"),
        ({"y": examples(40, seed=1)[1]}, "other data.*labels"),
        (dict(zip("Xy", examples(41), strict=True)), "41 labelled rows, and the run had 40"),
        ({"iterations": 2}, "has taken 3 iterations"),
        ({"log_dir": None}, "without log_dir"),
        ({"resume": False}, "will not be overwritten"),
    ],
)
def test_fit_refuses_to_go_on_as_another_run(change, cause):
    arguments = dict(zip("Xy", examples(40), strict=True), net=twins()[0], log_dir="run", resume=True, iterations=3)
    bp.fit(**arguments)
    arguments["net"] = twins()[0]
    before, weights = files("run"), (arguments | change)["net"].thetas()
    with pytest.raises(bp.InputError, match=cause):
        bp.fit(**arguments | change)
    assert files("run") == before
    assert_same((arguments | change)["net"].thetas(), weights, 0)


def test_an_error_in_mid_iteration_keeps_the_latest_model_and_an_earlier_checkpoint(monkeypatch):
    def fail(self, whole=FullBatch.iterate):
        whole(self)
        if self.evaluations > 6:
            raise MemoryError

    X, y = examples(40)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(FullBatch, "iterate", fail)
        bp.fit(twins()[0], X, y, iterations=12, log_dir="run")
    assert bp.load("run").network.cost(X, y).item() == pytest.approx(summary("run")["cost"], rel=1e-12)
    for name in ("run", "unbroken"):
        bp.fit(twins()[0], X, y, iterations=12, log_dir=name, resume=True)
    assert_same_run("run", "unbroken")


def test_a_programs_own_signal_handler_runs_once_the_fit_is_saved():
    found = []
    own = lambda *_: found.append(bp.load("run").network.thetas())  # noqa: E731
    send = lambda progress: progress.iterations == 2 and signal.raise_signal(signal.SIGTERM)  # noqa: E731
    before = signal.signal(signal.SIGTERM, own)
    try:
        result = bp.fit(twins()[0], *examples(40), iterations=5, log_dir="run", on_step=send)
        assert signal.getsignal(signal.SIGTERM) is own
    finally:
        signal.signal(signal.SIGTERM, before)
    bp.fit(net := twins()[0], *examples(40), iterations=2)
    assert result.iterations == 5
    assert_same(found, [net.thetas()], 0)


def test_a_fit_in_a_thread_is_saved_too():
    thread = threading.Thread(target=bp.fit, args=(twins()[0], *examples()), kwargs={"log_dir": "run"})
    thread.start()
    thread.join()
    assert summary("run")["iterations"] > 0


@pytest.mark.parametrize("iteration", [0.01, 1, 3.4, 4.9, 6.9, 60])
def test_unsaved_work_never_exceeds_ten_seconds_or_one_iteration(iteration, monkeypatch):
    clock, saves = SimpleNamespace(now=0.0, monotonic=lambda: clock.now), [0.0]
    monkeypatch.setattr(saver, "time", clock)
    watch = saver.Saver(None, lambda: saves.append(clock.now)).watch
    while clock.now < 200:
        clock.now += iteration
        watch(None)
    assert min(np.diff(saves)) > 3 and max(np.diff([*saves, clock.now])) <= max(10, iteration)


def test_a_second_ctrl_c_does_not_wait_but_an_echo_does(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(signals, "time", clock)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), signals.HeldSignals():
            for clock.now in (0, 0.1, 2, 3):
                signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, before)
    assert clock.now == 2
