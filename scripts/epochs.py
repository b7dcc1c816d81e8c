"""The benchmark of plain SGD on the digits: 400-25-10, sigmoid units under a softmax, shuffled in each epoch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from peers import Task, network
from timing import Entry, by_blas_threads, contest
from torch import nn

import bp_torch as bp
from bp_torch.threads import one_thread

RATES = {1: 0.05, 32: 0.5, 200: 2.0}  # by batch size
Entries = Iterator[tuple[tuple[str, str], Entry]]


def epochs(task: Task, repeats: int) -> None:
    contestants = [_ours, _pytorch]
    if task.X.is_cpu:
        contestants += [_sklearn, *[_jax] * (find_spec("jax") is not None)]
    print("\n| Batch | Epochs in the call | Each epoch (training accuracy) | bp_torch is faster by |")
    print("| ---: | ---: | --- | ---: |")
    for size, count in [(1, 1), (32, 1), (32, 10), (200, 1), (200, 10)]:
        entries = {key: entry for each in contestants for key, entry in each(task, size, count)}
        results = contest(entries, max(1, repeats // (5 if size == 1 else 2)))
        cells = [f"{name} {1000 * seconds / count:.1f} ms ({score:.1%})" for name, (seconds, score) in results.items()]
        peer = min(seconds for name, (seconds, _) in results.items() if name in ("PyTorch", "scikit-learn"))
        print(f"| {size} | {count} | {'; '.join(cells)} | {peer / results['bp_torch'][0]:.2f}x |", flush=True)


def _start(task: Task, seed: int) -> bp.Network:
    return bp.Network([400, 25, 10], output="softmax", seed=seed, device=task.X.device)


def _accuracy(task: Task, weights: Any) -> float:
    return (network(weights).predict(task.X) == task.y).double().mean().item()


def _ours(task: Task, size: int, count: int) -> Entries:
    def train(seed: int) -> Callable[[], float]:
        net = _start(task, seed)
        bp.fit(net, task.X, task.y, task.lam, "sgd", epochs=count, batch_size=size, learning_rate=RATES[size])
        return partial(_accuracy, task, list(net.parameters()))

    yield ("bp_torch", ""), train


def _pytorch(task: Task, size: int, count: int) -> Entries:
    """With no DataLoader, which would be slower."""

    def train(threads: Any, fused: bool, seed: int) -> Callable[[], float]:
        W1, b1, W2, b2 = weights = list(_start(task, seed).parameters())
        groups = [{"params": [W1, W2], "weight_decay": task.lam / len(task.y)}, {"params": [b1, b2]}]
        optimizer = torch.optim.SGD(groups, RATES[size], fused=fused)  # type: ignore[arg-type]
        linear = nn.functional.linear
        with threads():
            for _ in range(count):
                for rows in torch.randperm(len(task.y), device=task.X.device).split(size):
                    optimizer.zero_grad()
                    z = linear(linear(task.X.index_select(0, rows), W1, b1).sigmoid_(), W2, b2)
                    nn.functional.cross_entropy(z, task.y.index_select(0, rows)).backward()
                    optimizer.step()
        return partial(_accuracy, task, weights)

    for threads in (one_thread, nullcontext):
        for fused in (False, True):
            yield ("PyTorch", f"{threads} {fused}"), partial(train, threads, fused)


def _sklearn(task: Task, size: int, count: int) -> Entries:
    from sklearn.neural_network import MLPClassifier

    X, y = task.X.numpy(), task.y.numpy()
    settings = {"solver": "sgd", "momentum": 0, "nesterovs_momentum": False, "learning_rate_init": RATES[size]}
    settings |= {"alpha": task.lam * size / len(y), "batch_size": size, "max_iter": count}

    def train(seed: int) -> Callable[[], float]:
        with warnings.catch_warnings(action="ignore"):
            model = MLPClassifier([25], "logistic", random_state=seed, **settings).fit(X, y)
        return partial(model.score, X, y)

    yield from by_blas_threads("scikit-learn", train).items()


def _jax(task: Task, size: int, count: int) -> Entries:
    """An epoch is one `scan`, which the warm-up compiles. It drops the rows that do not fill a batch."""
    import jax
    from jax import numpy as jnp

    data = jnp.asarray(task.X.numpy()), jnp.asarray(task.one_hot.numpy())
    m = len(task.y)

    def cost(weights: Any, X: Any, Y: Any) -> Any:
        W1, b1, W2, b2 = weights
        z = jax.nn.sigmoid(X @ W1.T + b1) @ W2.T + b2
        return -jnp.sum(Y * jax.nn.log_softmax(z)) / size + task.lam / (2 * m) * (jnp.sum(W1 * W1) + jnp.sum(W2 * W2))

    def epoch(weights: Any, batches: Any, X: Any, Y: Any) -> Any:
        def step(weights: Any, rows: Any) -> Any:
            gradient = jax.grad(cost)(weights, X[rows], Y[rows])
            return [w - RATES[size] * g for w, g in zip(weights, gradient, strict=True)], None

        return jax.lax.scan(step, weights, batches)[0]

    compiled = jax.jit(epoch)

    def train(seed: int) -> Callable[[], float]:
        weights, random = (
            [each.detach().numpy() for each in _start(task, seed).parameters()],
            np.random.default_rng(seed),
        )
        for _ in range(count):
            weights = compiled(weights, random.permutation(m)[: m - m % size].reshape(-1, size), *data)
        return partial(_accuracy, task, [np.array(each) for each in weights])

    yield ("JAX, compiled", ""), train
