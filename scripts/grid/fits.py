"""The grid's cells for the solvers that search along a line."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import peers
import torch
from peers import Task, Trainer, Weights
from scipy.optimize import minimize
from timing import Best, Entry, by_blas_threads, timed

import bp_torch as bp
from bp_torch.objective import Objective, unroll
from bp_torch.solvers.method import Method
from bp_torch.solvers.recipe import Recipe
from grid.race import JAX, OURS, Entries, Outcome, least_time, products_alone, race

_SEED = 2027
_LONG = 3 * 10**8  # rows times parameters
_TOO_SLOW = 1.3  # times the quickest peer, over the first few steps of a long cell


def to_a_cost(task: Task, steps: int, repeats: int, starts: int = 1) -> Outcome:
    """To the task's target or, with none, to 1% above where plain L-BFGS is after so many steps."""
    start = task.start(_SEED)
    if not task.target_cost:
        task.target_cost = 1.01 * task.cost(_plain(replace(task, iterations=steps))(start))
    task.iterations = 4 * steps
    others = [task.start(_SEED + i) for i in range(1, starts)]
    entries = {key: _entry(task, train, start, *others) for key, train in _contenders(task, start).items()}

    def on_time(name: str, seconds: float) -> None:
        """A stock peer that is behind another need not finish."""
        if name not in (OURS, JAX) and starts == 1:
            task.seconds = min(task.seconds, seconds + 0.2)

    outcome = Outcome(_race(task, entries, repeats, starts, on_time), _limit(task, start, "lbfgs"))
    seconds, weights = timed(partial(next(peers.ours(replace(task, target_cost=0, iterations=steps)))[1], start))
    plain = _plain(replace(task, target_cost=0, iterations=10**6, seconds=seconds))(start)
    outcome.notes.append(" / ".join(f"{task.cost(each):.4g} ({task.score(each):.3f})" for each in (weights, plain)))
    return outcome


def headline(task: Task, starts: int, repeats: int) -> Outcome:
    """It also sets one evaluation beside the two products with X."""
    outcome, net = to_a_cost(task, 100, repeats, starts), task.network(task.start(_SEED))
    with torch.inference_mode():
        objective = Objective(net.architecture, task.X, task.y, task.lam, task.kind, like=task.X)
        descent = Method(objective, None, Recipe()).descent(unroll(net.thetas()))
        evaluate = partial(descent.objective, descent.params)
        pairs = [(least_time(evaluate), products_alone(task, first_layer_only=True)) for _ in range(5)]
    ratio = median(whole / products for whole, products in pairs)
    outcome.notes.append(f"an evaluation is {ratio:.2f}x its products")
    return outcome


def conjugate_gradients(task: Task, repeats: int) -> Outcome:
    """Neither peer has them, so it is SciPy's on autograd's gradient."""
    start = task.start(_SEED)
    entries = {(OURS, ""): _entry(task, next(peers.ours(task, "cg"))[1], start)}
    return Outcome(_race(task, entries | _stock_under_scipy(task, start, "CG"), repeats), _limit(task, start, "cg"))


def under_scipy(task: Task, repeats: int) -> Outcome:
    start, X, y, sizes, evaluated = task.start(_SEED), task.X.numpy(), task.y.numpy(), task.sizes, []

    def function(params: Any) -> tuple[float, Any]:
        evaluated.append(params)
        return bp.cost_and_gradient(params, sizes, X, y, task.lam)

    def train(start: Weights) -> Weights:
        evaluated.clear()
        params = _minimised(task, function, unroll(task.network(start).thetas()).numpy(), "L-BFGS-B")
        parts = params.split([(1 + W.shape[1]) * len(W) for W in start[::2]])
        thetas = [part.view(-1, len(b)).T for part, b in zip(parts, start[1::2], strict=True)]
        return list(bp.Network.from_thetas(thetas).parameters())

    entries = by_blas_threads(OURS, _entry(task, train, start))
    best = _race(task, entries | _stock_under_scipy(task, start, "L-BFGS-B"), repeats)
    return Outcome(best, products_alone(task) * len(evaluated))


def _contenders(task: Task, start: Weights) -> dict[tuple[str, str], Trainer]:
    """A long cell has time only for the longer history, and for the settings that lead over a few steps."""
    is_long = len(task.X) * sum(values.numel() for values in start) > _LONG
    histories = (30,) if is_long else (30, 10)

    def trainers(task: Task) -> dict[tuple[str, str], Trainer]:
        settings = {
            JAX: peers.jax_lbfgs(task, only=[f"history {history}, plain search" for history in histories]),
            "PyTorch": peers.torch_lbfgs(task, histories=histories),
            "scikit-learn": peers.sklearn_lbfgs(task),
        }
        return {(name, setting): train for name, each in settings.items() for setting, train in each}

    found = trainers(task)
    if is_long:
        with warnings.catch_warnings(action="ignore"):
            heat = {
                key: timed(partial(train, start))[0] for key, train in trainers(replace(task, iterations=8)).items()
            }
        jax, stock = (
            min((key for key in heat if (key[0] == JAX) == is_jax), key=heat.__getitem__) for is_jax in (True, False)
        )
        found = {key: found[key] for key in (jax, stock) if key == stock or heat[key] < _TOO_SLOW * heat[stock]}
    return {(OURS, ""): next(peers.ours(task))[1]} | found


def _stock_under_scipy(task: Task, start: Weights, method: str) -> dict[tuple[str, str], Entry]:
    def shaped(params: torch.Tensor) -> Weights:
        parts = params.to(task.X.dtype).split([values.numel() for values in start])
        return [part.view_as(values) for part, values in zip(parts, start, strict=True)]

    def train(cost: Callable[..., torch.Tensor], start: Weights) -> Weights:
        def function(params: Any) -> tuple[float, Any]:
            vector = torch.from_numpy(params).requires_grad_()
            J = cost(*shaped(vector))
            return J.item(), torch.autograd.grad(J, vector)[0].numpy()

        vector = torch.cat([values.flatten() for values in start]).double().numpy()  # SciPy's searches need float64
        return shaped(_minimised(task, function, vector, method))

    return {
        (name, f"{layout}, {threads}"): entry
        for layout, cost in peers.stock_costs(task).items()
        for (name, threads), entry in by_blas_threads("PyTorch", _entry(task, partial(train, cost), start)).items()
    }


def _minimised(task: Task, function: Callable[[Any], tuple[float, Any]], start: Any, method: str) -> torch.Tensor:
    see, last = task.finish_line(), np.array(start)

    def watched(params: Any) -> tuple[float, Any]:
        found, last[:] = function(params), params
        see(found[0])
        return found

    with suppress(peers.Finished):
        minimize(watched, start, method=method, jac=True, tol=0, options={"maxiter": task.iterations})
    return torch.from_numpy(last)


def _plain(task: Task) -> Trainer:
    return next(peers.torch_lbfgs(task, histories=[30]))[1]


def _entry(task: Task, train: Trainer, *starts: Weights) -> Entry:
    def score(weights: Weights) -> float:
        return task.score(weights) if task.cost(weights) <= task.target_cost + 1e-6 else math.nan

    return lambda seed: partial(score, train(starts[seed % len(starts)]))


def _race(task: Task, entries: Entries, *arguments: Any) -> dict[str, Best]:
    best = race(entries, *arguments)
    if OURS not in best:
        raise SystemExit(f"bp_torch did not reach a cost of {task.target_cost}")
    return best


def _limit(task: Task, start: Weights, optimizer: str) -> float:
    net = task.network(start)
    result = bp.fit(net, task.X, task.y, task.lam, optimizer, task.iterations, task.target_cost, kind=task.kind)
    return products_alone(task) * result.evaluations
