"""The benchmark's contestants. Each trains one network on one cost from given weights until the cost is low enough.

A peer comes in several settings, and the benchmark credits it with its best.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import bp_torch as bp

MAX_ITERATIONS = 2000

Trainer = Callable[[Sequence[Tensor]], Sequence[Any]]  # [W1, b1, W2, b2] before and after
Settings = Iterator[tuple[str, Trainer]]


@dataclass(frozen=True)
class Task:
    X: Tensor
    y: Tensor
    lam: float
    target_cost: float

    @property
    def one_hot(self) -> Tensor:
        return functional.one_hot(self.y).to(self.X.dtype)


class ReachedTarget(Exception):
    """Stops a peer that cannot be told a target, at the first evaluation that meets it."""


def network(weights: Sequence[Any], backward: str = "manual") -> bp.Network:
    W1, b1, W2, b2 = (torch.as_tensor(values) for values in weights)
    return bp.Network.from_thetas([torch.column_stack([b1, W1]), torch.column_stack([b2, W2])], backward=backward)


def ours(task: Task) -> Settings:
    def train(start: Sequence[Tensor]) -> Sequence[Tensor]:
        net = network(start)
        bp.fit(net, task.X, task.y, task.lam, iterations=MAX_ITERATIONS, target_cost=task.target_cost)
        return list(net.parameters())

    yield "defaults", train


def stock_costs(task: Task) -> dict[str, Callable[..., Tensor]]:
    """The cost in stock PyTorch. Targets and layout are prepared once, outside the timing, and nothing is checked."""
    X, Y = task.X, task.one_hot
    columns, target_columns = X.T.contiguous(), Y.T.contiguous()

    def total(z: Tensor, targets: Tensor, W1: Tensor, W2: Tensor) -> Tensor:
        errors = functional.binary_cross_entropy_with_logits(z, targets, reduction="sum")
        return (errors + task.lam / 2 * (W1.square().sum() + W2.square().sum())) / len(X)

    def by_rows(W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor) -> Tensor:
        return total(functional.linear(functional.linear(X, W1, b1).sigmoid_(), W2, b2), Y, W1, W2)

    def by_columns(W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor) -> Tensor:
        hidden = torch.addmm(b1[:, None], W1, columns).sigmoid_()
        return total(torch.addmm(b2[:, None], W2, hidden), target_columns, W1, W2)

    return {"examples in rows": by_rows, "examples in columns": by_columns}


def torch_lbfgs(task: Task, is_compiled: bool = False) -> Settings:
    def train(cost: Callable[..., Tensor], history: int, start: Sequence[Tensor]) -> Sequence[Tensor]:
        weights = [values.clone().requires_grad_() for values in start]
        optimizer = torch.optim.LBFGS(
            weights, max_iter=MAX_ITERATIONS, history_size=history, line_search_fn="strong_wolfe"
        )

        def evaluate() -> Tensor:
            if is_compiled:
                torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            J = cost(*weights)
            if J.item() <= task.target_cost:
                raise ReachedTarget
            J.backward()
            return J

        with suppress(ReachedTarget):
            optimizer.step(evaluate)
        return weights

    for layout, cost in stock_costs(task).items():
        cost = torch.compile(cost, mode="reduce-overhead") if is_compiled else cost
        for history in (5, 10, 30):
            yield f"history {history}, {layout}", partial(train, cost, history)


def jax_lbfgs(task: Task, is_mapped: bool = False) -> Settings:
    """The benchmark's warm-up run compiles it. Mapped, it takes and gives weights with a leading axis of networks."""
    import jax_solvers

    data = jax_solvers.arrays(values.T.contiguous() for values in (task.X, task.one_hot))

    def train(compiled: Any, start: Sequence[Tensor]) -> Sequence[Any]:
        return [np.array(values) for values in compiled([values.numpy() for values in start], *data)]

    goal = jax_solvers.Goal(task.lam, task.target_cost, MAX_ITERATIONS)
    for name, compiled in (jax_solvers.for_many if is_mapped else jax_solvers.for_one)(goal):
        yield name, partial(train, compiled)


def sklearn_lbfgs(task: Task) -> Settings:
    from threadpoolctl import ThreadpoolController

    X, Y = task.X.numpy(), task.one_hot.numpy()
    libraries = ThreadpoolController()

    def train(threads: int, start: Sequence[Tensor]) -> Sequence[Any]:
        with libraries.limit(limits=threads, user_api="blas"):
            return fitted_mlp(X, Y, task.lam, task.target_cost, start)

    for threads in sorted({1, torch.get_num_threads()}):
        yield f"BLAS threads: {threads}", partial(train, threads)


def fitted_mlp(X: Any, Y: Any, lam: float, target_cost: float, start: Sequence[Tensor]) -> Sequence[Any]:
    """One-hot targets make `MLPClassifier` use sigmoid outputs, and `alpha` is then λ."""
    from sklearn.neural_network import MLPClassifier

    W1, b1, W2, b2 = (values.numpy() for values in start)
    layers = iter([(W1.T.copy(), b1.copy()), (W2.T.copy(), b2.copy())])
    model = MLPClassifier([len(b1)], "logistic", solver="lbfgs", alpha=lam, max_iter=MAX_ITERATIONS, tol=0)
    loss_and_gradient = model._loss_grad_lbfgs

    def evaluate(*arguments: Any) -> Any:
        loss, gradient = loss_and_gradient(*arguments)
        if loss <= target_cost:
            raise ReachedTarget
        return loss, gradient

    # It has no public way to start from given weights, or to stop at a cost.
    model._init_coef, model._loss_grad_lbfgs = lambda *_: next(layers), evaluate
    with suppress(ReachedTarget):
        model.fit(X, Y)
    return [model.coefs_[0].T, model.intercepts_[0], model.coefs_[1].T, model.intercepts_[1]]


Contestants = Mapping[str, Callable[[Task], Settings]]
ON_A_CPU: Contestants = {
    "torch.optim.LBFGS": torch_lbfgs,
    "JAX, optax L-BFGS, compiled": jax_lbfgs,
    "scikit-learn lbfgs": sklearn_lbfgs,
}
ON_A_GPU: Contestants = {
    "torch.optim.LBFGS": torch_lbfgs,
    "torch.optim.LBFGS, its cost compiled": partial(torch_lbfgs, is_compiled=True),
}
