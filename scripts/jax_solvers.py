"""Solvers in JAX, with the whole loop under `jit`. Each takes the weights, and X and Y in columns."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import optax
from jax import numpy as jnp
from peers import Task

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "gaussian": lambda z: jnp.exp(-z * z),
    "identity": lambda z: z,
}


def for_one(task: Task) -> Iterator[tuple[str, Any]]:
    backtracking = {"linesearch": optax.scale_by_backtracking_linesearch(20, store_grad=True)}
    for history in (10, 30, 40, 80):
        for name, search in {"zoom": {}, "backtracking": backtracking}.items():
            optimizer = optax.lbfgs(memory_size=history, **search)
            yield f"history {history}, {name} search", jax.jit(partial(_with_its_own_search, task, optimizer))
        yield f"history {history}, plain search", jax.jit(partial(_with_a_plain_search, task, history, jnp.asarray))


def for_many(task: Task) -> Iterator[tuple[str, Any]]:
    """optax's own searches are five times as slow under `vmap`. One end for all saves masking the history."""
    for history in (10, 30):
        one = partial(_with_a_plain_search, task, history, partial(jax.lax.pmax, axis_name="networks"))
        yield f"history {history}", jax.jit(jax.vmap(one, in_axes=(0, None, None), axis_name="networks"))


def for_an_epoch(task: Task, optimizer: Any) -> Any:
    """It takes the weights and the optimizer's state, X and Y in rows, and each batch's rows, or None for all."""

    def epoch(carried: Any, X: Any, Y: Any, batches: Any) -> Any:
        def step(carried: Any, rows: Any) -> Any:
            weights, state = carried
            updates, state = optimizer.update(jax.grad(partial(_cost, task, X[rows].T, Y[rows].T))(weights), state)
            return (optax.apply_updates(weights, updates), state), None

        return (step(carried, slice(None)) if batches is None else jax.lax.scan(step, carried, batches))[0]

    return jax.jit(epoch)


def _cost(task: Task, X: Any, Y: Any, weights: Any) -> Any:
    z = weights[0] @ X + weights[1][:, None]
    for W, b in zip(weights[2::2], weights[3::2], strict=True):
        z = W @ _ACTIVATIONS[task.activation](z) + b[:, None]
    if task.kind == "poisson":
        errors = jnp.exp(z) - Y * z + (jax.scipy.special.xlogy(Y, Y) - Y)
    elif task.kind == "squared_error":
        errors = ((jax.nn.sigmoid(z) if task.output == "sigmoid" else z) - Y) ** 2 / 2
    else:
        errors = -Y * jax.nn.log_softmax(z, 0) if task.output == "softmax" else jax.nn.softplus(z) - Y * z
    return jnp.sum(errors) / X.shape[1] + task.lam / (2 * len(task.X)) * sum(jnp.sum(W * W) for W in weights[::2])


def _with_its_own_search(task: Task, optimizer: Any, start: Any, X: Any, Y: Any) -> Any:
    def cost(weights: Any) -> Any:
        return _cost(task, X, Y, weights)

    def step(carried: Any) -> Any:
        weights, state = carried
        value, grad = optax.value_and_grad_from_state(cost)(weights, state=state)
        updates, state = optimizer.update(grad, state, weights, value=value, grad=grad, value_fn=cost)
        return optax.apply_updates(weights, updates), state

    def unfinished(carried: Any) -> Any:
        lbfgs_state, *_, search_state = carried[1]
        return (search_state.value > task.target_cost) & (lbfgs_state.count < task.iterations)

    return jax.lax.while_loop(unfinished, step, (start, optimizer.init(start)))[0]


def _with_a_plain_search(task: Task, history: int, highest: Callable[[Any], Any], start: Any, X: Any, Y: Any) -> Any:
    """It shortens a step until the cost falls, except for a network that has reached the goal."""
    evaluate, directions = jax.value_and_grad(partial(_cost, task, X, Y)), optax.scale_by_lbfgs(history)

    def step(carried: Any) -> Any:
        weights, value, grad, state = carried
        uphill, state = directions.update(grad, state, weights)

        def attempt(length: Any) -> Any:
            trial = jax.tree.map(lambda w, d: w - length * d, weights, uphill)
            return length, trial, *evaluate(trial)

        def is_too_long(tried: Any) -> Any:
            return ~(tried[2] <= jnp.maximum(value, task.target_cost)) & (tried[0] > 1e-6)

        return *jax.lax.while_loop(is_too_long, lambda tried: attempt(0.3 * tried[0]), attempt(1.0))[1:], state

    def unfinished(carried: Any) -> Any:
        return (highest(carried[1]) > task.target_cost) & (carried[3].count < task.iterations)

    return jax.lax.while_loop(unfinished, step, (start, *evaluate(start), directions.init(start)))[0]
