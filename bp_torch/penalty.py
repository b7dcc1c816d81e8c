"""Choosing λ for a user's data, by short trial fits within the training rows.

No one value will do. Two moons are learnt at 0.03 and not at 1, and a noisy table is the other way round.
"""

import math
from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor

from bp_torch import costs
from bp_torch.network import Network
from bp_torch.objective import Objective
from bp_torch.runs.scores import logits_at, probabilities_at
from bp_torch.runs.trials import KeptTrials
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.stack import Outcome
from bp_torch.stacking import in_pieces, stack_of

GRID = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_FIRST = (2, 4, 6)  # 0.01, 0.1 and 1
_FOR_A_TRUTH_TABLE = 0.003  # at 0.01, 4-bit parity is learnt from 3 starts in 8
_LEAST_ROWS = 16
_MOST_IN_A_TRUTH_TABLE = 64
_MOST_ROWS = 12_500
_FOLDS = 5
_ENOUGH_HELD = 500  # rows, over the folds that are tried
_ITERATIONS = 50
_MOST_BYTES = 2**26  # for a stack, so that the search needs little more memory than the fit
_SMALL = 4_000_000  # rows times parameters; below it, one stack of every λ is quicker than a few stacks of some


def choose_lambda(
    net: Network, X: Tensor, y: Tensor, weights: Tensor | None, kind: str | None, iterations: int, trials: KeptTrials
) -> tuple[float, str]:
    """λ, and how it was chosen. y holds class indices, or a standardised quantity. `net` stays as it is."""
    order = torch.randperm(len(X), generator=torch.Generator().manual_seed(0)).to(y.device)
    order = (order if weights is None else order[weights[order] > 0])[:_MOST_ROWS]
    if len(order) < _LEAST_ROWS or iterations == 0:
        return _FOR_A_TRUTH_TABLE, "as there is too little to try others on"
    # Dealing out rows that are sorted by label gives each fold its share of each.
    order = order[y[order].argsort(stable=True)]
    fold_of = torch.arange(len(order), device=y.device) % _FOLDS
    folds = range(min(_FOLDS, math.ceil(_ENOUGH_HELD * _FOLDS / len(order))))

    shape, recipe = net.architecture, Recipe("lbfgs", min(iterations, _ITERATIONS))
    errors: dict[int, float] = {}

    def attempt(steps: Collection[int]) -> None:
        fresh = sorted(set(steps).intersection(range(len(GRID))) - errors.keys())
        for fold in folds if fresh else ():
            fitted, held = order[fold_of != fold], order[fold_of == fold]
            own = None if weights is None else weights[fitted]
            objective = Objective(shape, X[fitted], y[fitted], 0, kind or costs.default_kind(shape.output), X, own)
            for piece in in_pieces(fresh, objective, _MOST_BYTES):
                lams = [GRID[step] for step in piece]
                names = [f"lambda {lam}, fold {fold}, {recipe.iterations} iterations" for lam in lams]
                stack = partial(stack_of, [net] * len(lams), lams, objective, recipe)
                found = trials.conduct(names, stack, partial(_held_error, objective, X, y, weights, held))
                errors.update({step: errors.get(step, 0) + error for step, error in zip(piece, found, strict=True)})

    def least(steps: Collection[int]) -> int:
        return min(sorted(errors.keys() & steps), key=errors.__getitem__)

    # By factors of ten while an end is the best, then halfway to the better neighbour.
    attempt(range(len(GRID)) if len(order) * shape.parameter_count < _SMALL else _FIRST)
    best = None
    while best != (best := least(errors)):
        attempt([best - 2, best + 2])
    attempt([(best + least([best - 2, best + 2])) // 2])
    best = least(errors)

    # In a truth table no row follows from the others, and the only thing to do is to learn them all.
    if len(X) <= _MOST_IN_A_TRUTH_TABLE and errors[best] > 0.9 * _error_of_guessing(y):
        return _FOR_A_TRUTH_TABLE, "as none of those tried could foretell rows that were held back"
    return GRID[best], f"the best of {len(errors)} tried within the training rows"


def _held_error(fit: Objective, X: Tensor, y: Tensor, weights: Tensor | None, held: Tensor, trial: Outcome) -> float:
    total = 0.0
    for rows in held.split(fit.block_rows):
        errors = _squared_errors(logits_at(trial.params, fit, X[rows]), y[rows], fit.architecture.output)
        total += float((errors if weights is None else errors * weights[rows]).sum())
    return total


def _squared_errors(z: Tensor, y: Tensor, output: str) -> Tensor:
    """For classes, of the probabilities: it is steadier than a count of mistakes, and no one row can swamp it."""
    if y.is_floating_point():
        return (z[:, 0] - y).square()
    p = probabilities_at(z, output)
    return p.square().sum(1) - 2 * p.gather(1, y[:, None].long())[:, 0] + 1


def _error_of_guessing(y: Tensor) -> float:
    return len(y) * float(y.var(correction=0) if y.is_floating_point() else 1 - (y.bincount() / len(y)).square().sum())
