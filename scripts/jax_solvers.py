"""optax's L-BFGS with the whole loop under `jit`. Each solver takes [W1, b1, W2, b2], and X and Y in columns."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import optax
from jax import numpy as jnp
from torch import Tensor


class Goal(NamedTuple):
    lam: float
    cost: float
    iterations: int


def arrays(tensors: Iterable[Tensor]) -> list[Any]:
    return [jnp.asarray(values.numpy()) for values in tensors]


def for_one(goal: Goal) -> Iterator[tuple[str, Any]]:
    backtracking = {"linesearch": optax.scale_by_backtracking_linesearch(20, store_grad=True)}
    for history in (10, 20, 40, 80):
        for name, search in {"zoom": {}, "backtracking": backtracking}.items():
            optimizer = optax.lbfgs(memory_size=history, **search)
            yield f"history {history}, {name} search", jax.jit(partial(_with_its_own_search, goal, optimizer))
        yield f"history {history}, plain search", jax.jit(partial(_with_a_plain_search, goal, history, jnp.asarray))


def for_many(goal: Goal) -> Iterator[tuple[str, Any]]:
    """optax's own searches are five times as slow under `vmap`. One end for all saves masking the history."""
    for history in (10, 30):
        one = partial(_with_a_plain_search, goal, history, partial(jax.lax.pmax, axis_name="networks"))
        yield f"history {history}", jax.jit(jax.vmap(one, in_axes=(0, None, None), axis_name="networks"))


def _cost(lam: float, X: Any, Y: Any, weights: Any) -> Any:
    W1, b1, W2, b2 = weights
    z = W2 @ jax.nn.sigmoid(W1 @ X + b1[:, None]) + b2[:, None]
    return (jnp.sum(jax.nn.softplus(z) - Y * z) + lam / 2 * (jnp.sum(W1 * W1) + jnp.sum(W2 * W2))) / X.shape[1]


def _with_its_own_search(goal: Goal, optimizer: Any, start: Any, X: Any, Y: Any) -> Any:
    def cost(weights: Any) -> Any:
        return _cost(goal.lam, X, Y, weights)

    def step(carried: Any) -> Any:
        weights, state = carried
        value, grad = optax.value_and_grad_from_state(cost)(weights, state=state)
        updates, state = optimizer.update(grad, state, weights, value=value, grad=grad, value_fn=cost)
        return optax.apply_updates(weights, updates), state

    def unfinished(carried: Any) -> Any:
        lbfgs_state, *_, search_state = carried[1]
        return (search_state.value > goal.cost) & (lbfgs_state.count < goal.iterations)

    return jax.lax.while_loop(unfinished, step, (start, optimizer.init(start)))[0]


def _with_a_plain_search(goal: Goal, history: int, highest: Callable[[Any], Any], start: Any, X: Any, Y: Any) -> Any:
    """It shortens a step until the cost falls, except for a network that has reached the goal."""
    evaluate, directions = jax.value_and_grad(partial(_cost, goal.lam, X, Y)), optax.scale_by_lbfgs(history)

    def step(carried: Any) -> Any:
        weights, value, grad, state = carried
        uphill, state = directions.update(grad, state, weights)

        def attempt(length: Any) -> Any:
            trial = jax.tree.map(lambda w, d: w - length * d, weights, uphill)
            return length, trial, *evaluate(trial)

        def is_too_long(tried: Any) -> Any:
            return ~(tried[2] <= jnp.maximum(value, goal.cost)) & (tried[0] > 1e-6)

        return *jax.lax.while_loop(is_too_long, lambda tried: attempt(0.3 * tried[0]), attempt(1.0))[1:], state

    def unfinished(carried: Any) -> Any:
        return (highest(carried[1]) > goal.cost) & (carried[3].count < goal.iterations)

    return jax.lax.while_loop(unfinished, step, (start, *evaluate(start), directions.init(start)))[0]
