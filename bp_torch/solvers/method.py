"""Putting a full-batch solver together, for one network or for a stack of them."""

import copy
from typing import Self

import torch
from torch import Tensor

from bp_torch.objective import Objective, weights_and_biases
from bp_torch.solvers import rehearsal
from bp_torch.solvers.descent import Descent, Direction, Evaluator
from bp_torch.solvers.first_order import ConjugateGradients, FixedRate, SteepestDescent
from bp_torch.solvers.lbfgs import LBFGS
from bp_torch.solvers.preconditioner import Preconditioner, sample_rows
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.scalars import Memory, Scalar, scalar
from bp_torch.sparse import SparseRows
from bp_torch.tape import repeated_on


class Method:
    """Makes the descents of one recipe on one objective. `trainable` is 1 where a parameter may move, else 0."""

    def __init__(self, objective: Objective, trainable: Tensor | None, recipe: Recipe) -> None:
        self.objective, self._trainable, self._recipe = objective, trainable, recipe
        self.rehearsal_evaluations = 0  # with none, there is no rehearsal
        if recipe.optimizer == "lbfgs":
            self._sample = objective.sample(sample_rows(objective))
            if objective.m >= rehearsal.LEAST_ROWS and not isinstance(objective.X, SparseRows):
                self.rehearsal_evaluations = rehearsal.evaluations(objective.m) + 1  # and one where it ends

    def with_lambda(self, lam: Tensor) -> Self:
        other = copy.copy(self)
        other.objective = self.objective.with_lambda(lam)
        return other

    def descent(self, start: Tensor | Memory) -> Descent:
        """From these parameters, or from a snapshot."""
        like = start if isinstance(start, Tensor) else start["params"]
        return Descent(_evaluator(self.objective, self._trainable, like), start, self._direction(like))

    def _direction(self, like: Tensor) -> Direction:
        recipe = self._recipe
        if recipe.optimizer == "lbfgs":
            trainable = like.new_ones(like.shape[-1]) if self._trainable is None else self._trainable
            return LBFGS(Preconditioner(self.objective, self._sample, trainable), like)
        if recipe.optimizer == "cg":
            return ConjugateGradients(like)
        return SteepestDescent() if recipe.learning_rate is None else FixedRate(recipe.learning_rate)

    def rehearse(self, start: Descent) -> tuple[Descent, Scalar]:
        """A descent from where a rehearsal leads, and whether that is better. It uses up the direction of `start`."""
        direction = start.direction
        assert isinstance(direction, LBFGS)
        params = rehearsal.rehearsed(self.objective, direction.preconditioner, start.params, start.gradient)
        direction.start_near_a_minimum()
        moved = Descent(start.objective, params, direction)
        is_better = (moved.cost < start.cost) & moved.is_finite
        # If the penalty outweighs the rows, it draws a layer toward zero. The cost is lower there than at random
        # weights, but a deep network does not find its way out again.
        for before, after in zip(self._sizes_of_layers(start), self._sizes_of_layers(moved), strict=True):
            is_better = is_better & (after >= before / 2)
        return moved, is_better

    def _sizes_of_layers(self, descent: Descent) -> list[Scalar]:
        W, _ = weights_and_biases(descent.params, self.objective.architecture)
        return [scalar(torch.linalg.matrix_norm(weights)) for weights in W]


def _evaluator(objective: Objective, trainable: Tensor | None, like: Tensor) -> Evaluator:
    def evaluate(params: Tensor) -> tuple[Tensor, Tensor]:
        cost, gradient = objective(params)
        return cost, gradient if trainable is None else gradient.mul_(trainable)

    if not objective.is_worth_recording(like, objective.m):
        return evaluate
    _ = objective.blocks  # cut now, and not again in each replay
    replay = repeated_on(evaluate, like)

    def replayed(params: Tensor) -> tuple[Tensor, Tensor]:
        cost, gradient = replay(params)
        return cost.clone(), gradient.clone()

    return replayed
