"""The grid's cells that take a fixed number of steps: `fit` with gd, sgd or adam, and a user's own loop."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import peers
import torch
from peers import Task, Weights
from timing import by_blas_threads
from torch import Tensor, nn

import bp_torch as bp
from bp_torch.threads import one_thread
from grid.race import JAX, OURS, Outcome, products_alone, race


class Steps(NamedTuple):
    optimizer: str
    rate: float
    epochs: int
    batch_size: int | None = None  # all the rows
    momentum: float = 0.0


def fitted(task: Task, steps: Steps, repeats: int) -> Outcome:
    def ours(start: Weights) -> Weights:
        net, rate, size = task.network(start), steps.rate, steps.batch_size
        settings: dict[str, Any] = {"learning_rate": rate, "batch_size": size, "momentum": steps.momentum or None}
        bp.fit(net, task.X, task.y, task.lam, steps.optimizer, steps.epochs, kind=task.kind, **settings)
        return list(net.parameters())

    entries = {(OURS, ""): _entry(task, ours), (JAX, ""): _entry(task, _jax(task, steps))}
    entries |= {("PyTorch", name): _entry(task, train) for name, train in _stock_loops(task, steps)}
    entries |= by_blas_threads("scikit-learn", _entry(task, partial(_sklearn, task, steps)))
    return Outcome(race(entries, repeats), _limit(task, steps))


def own_loop(task: Task, steps: Steps, repeats: int) -> Outcome:
    """The same loop and `torch.optim` optimiser on both sides."""

    def ours(settings: dict[str, Any], start: Weights) -> Weights:
        net = task.network(start)
        cost = partial(net.cost, lam=task.lam, kind=task.kind, m=len(task.X))
        return _loop(task, steps, cost, list(net.parameters()), decay=0, **settings)

    entries = {(OURS, str(each)): _entry(task, partial(ours, each)) for each in _loop_settings(steps)}
    entries |= {("PyTorch", name): _entry(task, train) for name, train in _stock_loops(task, steps)}
    return Outcome(race(entries, repeats), _limit(task, steps))


def stock_module(task: Task, start: Weights) -> nn.Sequential:
    activation = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}[task.activation]
    layers: list[nn.Module] = []
    for W, b in zip(start[::2], start[1::2], strict=True):
        linear = nn.Linear(1, 1, device="meta")
        linear.weight, linear.bias = nn.Parameter(W.clone()), nn.Parameter(b.clone())
        layers += [linear, activation()]
    return nn.Sequential(*layers[:-1])


def _entry(task: Task, train: peers.Trainer) -> Callable[[int], Callable[[], float]]:
    start = task.start(2027)
    return lambda _: partial(task.score, train(start))


def _limit(task: Task, steps: Steps) -> float:
    size = steps.batch_size or len(task.X)
    return products_alone(task, size) * steps.epochs * len(task.X) / size


def _loop_settings(steps: Steps) -> list[dict[str, Any]]:
    return [{"threads": threads} for threads in (nullcontext, one_thread)[: 1 if steps.batch_size is None else 2]]


def _stock_loops(task: Task, steps: Steps) -> Iterator[tuple[str, peers.Trainer]]:
    """The penalty is the optimiser's weight decay, which costs it nothing. A DataLoader would be slower."""

    def train(settings: dict[str, Any], start: Weights) -> Weights:
        module = stock_module(task, start)

        def cost(X: Tensor, y: Tensor) -> Tensor:
            if task.output == "softmax":
                return nn.functional.cross_entropy(module(X), y)
            z = module(X)
            targets = torch.zeros_like(z).scatter_(1, y[:, None], 1)
            return nn.functional.binary_cross_entropy_with_logits(z, targets, reduction="sum") / len(y)

        return _loop(task, steps, cost, list(module.parameters()), decay=task.lam / len(task.X), **settings)

    yield from ((str(each), partial(train, each)) for each in _loop_settings(steps))


def _loop(task: Task, steps: Steps, cost: Any, weights: Weights, decay: float, threads: Any) -> Weights:
    make: Any = torch.optim.Adam if steps.optimizer == "adam" else partial(torch.optim.SGD, momentum=steps.momentum)
    groups = [{"params": weights[::2], "weight_decay": decay}, {"params": weights[1::2]}] if decay else weights
    optimizer, X, y = make(groups, steps.rate, fused=True), task.X, task.y
    with threads():
        for _ in range(steps.epochs):
            order = torch.randperm(len(y)).split(steps.batch_size) if steps.batch_size else ()
            for batch in ((X.index_select(0, rows), y.index_select(0, rows)) for rows in order) if order else [(X, y)]:
                optimizer.zero_grad()
                cost(*batch).backward()
                optimizer.step()
    return weights


def _sklearn(task: Task, steps: Steps, start: Weights) -> Weights:
    size = steps.batch_size or len(task.X)
    settings = {"solver": "adam" if steps.optimizer == "adam" else "sgd", "learning_rate_init": steps.rate}
    settings |= {"momentum": steps.momentum, "nesterovs_momentum": False, "shuffle": steps.batch_size is not None}
    settings |= {"alpha": task.lam * size / len(task.X), "batch_size": size, "max_iter": steps.epochs}
    model, y = peers.mlp(task, start, n_iter_no_change=steps.epochs, **settings)
    with warnings.catch_warnings(action="ignore"):
        return peers.weights_of(model.fit(task.X.numpy(), y))


def _jax(task: Task, steps: Steps) -> peers.Trainer:
    """It drops the rows that do not fill a batch."""
    import jax
    import jax_solvers
    import optax

    optimizer = optax.adam(steps.rate) if steps.optimizer == "adam" else optax.sgd(steps.rate, steps.momentum or None)
    epoch, m = jax_solvers.for_an_epoch(task, optimizer), len(task.X)
    data, size = [jax.numpy.asarray(values.numpy()) for values in (task.X, task.targets)], steps.batch_size or m

    def train(start: Weights, epochs: int = steps.epochs) -> Weights:
        weights, random = [values.numpy() for values in start], np.random.default_rng(0)
        carried = weights, optimizer.init(weights)
        for _ in range(epochs):
            batches = None if size == m else random.permutation(m)[: m - m % size].reshape(-1, size)
            carried = epoch(carried, *data, batches)
        return [np.array(values) for values in carried[0]]

    train(task.start(0), epochs=2)  # it compiles
    return train
