"""The benchmark's contestants. Each trains one network on one cost from given weights until the cost is low enough.

A peer comes in several settings, and the benchmark credits it with its best.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import bp_torch as bp

Weights = Sequence[Any]  # [W1, b1, W2, b2, ...]
Trainer = Callable[[Weights], Weights]
Settings = Iterator[tuple[str, Trainer]]

_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "gaussian": lambda z: z.square().neg_().exp_(),
    "identity": lambda z: z,
}


@dataclass
class Task:
    """By default, the course's network. y holds classes, or a column of quantities."""

    X: Tensor
    y: Tensor
    lam: float = 1.0
    target_cost: float = 0.0
    hidden: Sequence[int] = (25,)
    activation: str = "sigmoid"
    output: str = "sigmoid"
    kind: str = "cross_entropy"
    held: tuple[Tensor, Tensor] | None = None  # rows to score on, in place of the training rows
    iterations: int = 2000
    seconds: float = math.inf  # after which a stock peer gives up

    @cached_property
    def targets(self) -> Tensor:
        return self.y if self.y.is_floating_point() else functional.one_hot(self.y).to(self.X.dtype)

    @property
    def sizes(self) -> list[int]:
        return [self.X.shape[1], *self.hidden, self.targets.shape[1]]

    def start(self, seed: int) -> Weights:
        net = bp.Network(self.sizes, seed=seed, dtype=self.X.dtype, device=self.X.device)
        return [values.detach() for values in net.parameters()]

    def network(self, weights: Weights, backward: str = "manual") -> bp.Network:
        tensors = [torch.as_tensor(values) for values in weights]
        thetas = [torch.column_stack([b, W]) for W, b in zip(tensors[::2], tensors[1::2], strict=True)]
        return bp.Network.from_thetas(thetas, self.activation, self.output, backward)

    @torch.no_grad()
    def cost(self, weights: Weights) -> float:
        """One judge for every contestant: stock operations, in float64."""
        return self.network(weights, "autograd").double().cost(self.X, self.y, self.lam, self.kind).item()

    @torch.no_grad()
    def score(self, weights: Weights) -> float:
        """Accuracy or, for quantities, R²."""
        net, (X, y) = self.network(weights, "autograd"), self.held or (self.X, self.y)
        if not y.is_floating_point():
            return (net.predict(X) == y).double().mean().item()
        h = net(X).exp() if self.kind == "poisson" else net(X)
        return 1 - ((h - y).square().mean() / y.var()).item()

    def checked_score(self, weights: Weights) -> float:
        if not (cost := self.cost(weights)) <= self.target_cost + 1e-6:
            raise SystemExit(f"a contestant stopped at a cost of {cost}, short of {self.target_cost}")
        return self.score(weights)

    def finish_line(self) -> Callable[[float], None]:
        """For a peer that cannot be told a target. Called with each cost, it raises `Finished` at the first low one."""
        deadline = time.perf_counter() + self.seconds

        def see(cost: float) -> None:
            if cost <= self.target_cost or time.perf_counter() > deadline:
                raise Finished

        return see


class Finished(Exception):
    pass


def ours(task: Task, optimizer: str = "lbfgs") -> Settings:
    def train(start: Weights) -> Weights:
        net = task.network(start)
        bp.fit(net, task.X, task.y, task.lam, optimizer, task.iterations, task.target_cost, kind=task.kind)
        return list(net.parameters())

    yield "defaults", train


def stock_costs(task: Task) -> dict[str, Callable[..., Tensor]]:
    """The cost in stock PyTorch. Targets and layout are prepared once, outside the timing, and nothing is checked."""
    X, Y, g = task.X, task.targets, _IN_PLACE[task.activation]
    columns, target_columns = X.T.contiguous(), Y.T.contiguous()
    constant = float((Y.xlogy(Y) - Y).sum()) if task.kind == "poisson" else 0

    def errors(z: Tensor, targets: Tensor, axis: int) -> Tensor:
        if task.kind == "poisson":
            return (z.exp() - targets * z).sum() + constant
        if task.kind == "squared_error":
            return functional.mse_loss(z.sigmoid() if task.output == "sigmoid" else z, targets, reduction="sum") / 2
        if task.output == "softmax":
            return -(targets * z.log_softmax(axis)).sum()
        return functional.binary_cross_entropy_with_logits(z, targets, reduction="sum")

    def cost(layer: Callable[..., Tensor], a: Tensor, targets: Tensor, axis: int, *weights: Tensor) -> Tensor:
        for W, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            a = g(layer(a, W, b))
        penalty = task.lam / 2 * sum(W.square().sum() for W in weights[::2])
        return (errors(layer(a, *weights[-2:]), targets, axis) + penalty) / len(X)

    return {
        "examples in rows": partial(cost, functional.linear, X, Y, 1),
        "examples in columns": partial(cost, lambda a, W, b: torch.addmm(b[:, None], W, a), columns, target_columns, 0),
    }


def torch_lbfgs(task: Task, is_compiled: bool = False, histories: Sequence[int] = (5, 10, 30)) -> Settings:
    def train(cost: Callable[..., Tensor], history: int, start: Weights) -> Weights:
        weights, see = [values.clone().requires_grad_() for values in start], task.finish_line()
        optimizer = torch.optim.LBFGS(weights, 1, task.iterations, None, 0, 0, history, "strong_wolfe")

        def evaluate() -> Tensor:
            if is_compiled:
                torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            J = cost(*weights)
            see(J.item())
            J.backward()
            return J

        with suppress(Finished):
            optimizer.step(evaluate)
        return weights

    for layout, cost in stock_costs(task).items():
        cost = torch.compile(cost, mode="reduce-overhead") if is_compiled else cost
        for history in histories:
            yield f"history {history}, {layout}", partial(train, cost, history)


def jax_lbfgs(task: Task, is_mapped: bool = False, only: Sequence[str] = ()) -> Settings:
    """It is compiled beforehand. Mapped, it takes and gives weights with a leading axis of networks."""
    import jax
    import jax_solvers

    def train(solver: Any, start: Weights) -> Weights:
        with jax.enable_x64(task.X.dtype == torch.float64):
            return [np.array(values) for values in solver([values.numpy() for values in start], *data)]

    with jax.enable_x64(task.X.dtype == torch.float64):
        data = [jax.numpy.asarray(values.T.contiguous().numpy()) for values in (task.X, task.targets)]
        solvers = dict((jax_solvers.for_many if is_mapped else jax_solvers.for_one)(task))
        if not is_mapped:  # a mapped one is compiled by its warm-up, which shows how many networks there are
            like = [values.numpy() for values in task.start(0)]
            solvers = {name: solvers[name].lower(like, *data).compile() for name in only or solvers}
    yield from ((name, partial(train, solver)) for name, solver in solvers.items())


def sklearn_lbfgs(task: Task) -> Settings:
    """Where it has the network and the cost."""
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController()

    def train(threads: int, start: Weights) -> Weights:
        with libraries.limit(limits=threads, user_api="blas"):
            return fitted_mlp(task, start)

    if task.activation != "gaussian" and (task.output == "linear") != (task.kind == "cross_entropy"):
        for threads in sorted({1, torch.get_num_threads()}):
            yield f"BLAS threads: {threads}", partial(train, threads)


def mlp(task: Task, start: Weights, **settings: Any) -> tuple[Any, Any]:
    """scikit-learn's estimator, which has no public way to start from given weights; and the y to give it."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    make = partial(MLPRegressor, task.kind) if task.output == "linear" else MLPClassifier
    model = make(list(task.hidden), task.activation.replace("sigmoid", "logistic"), **settings)
    layers = iter([(W.numpy().T.copy(), b.numpy().copy()) for W, b in zip(start[::2], start[1::2], strict=True)])
    model._init_coef = lambda *_: next(layers)
    # One-hot targets give it sigmoid outputs, and labels give it a softmax.
    return model, (task.targets if task.output == "sigmoid" else task.y.squeeze()).numpy()


def weights_of(model: Any) -> Weights:
    return [values for W, b in zip(model.coefs_, model.intercepts_, strict=True) for values in (W.T, b)]


def fitted_mlp(task: Task, start: Weights) -> Weights:
    model, y = mlp(task, start, solver="lbfgs", alpha=task.lam, max_iter=task.iterations, tol=0)
    loss_and_gradient, see = model._loss_grad_lbfgs, task.finish_line()

    def evaluate(*arguments: Any) -> Any:
        loss, gradient = loss_and_gradient(*arguments)
        see(loss)
        return loss, gradient

    model._loss_grad_lbfgs = evaluate
    with suppress(Finished):
        model.fit(task.X.numpy(), y)
    return weights_of(model)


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
