"""Putting a full-batch solver together, for one network or for a stack of them."""

import copy
from typing import Self

import torch
from torch import Tensor

from bp_torch.objective import Objective, weights_and_biases
from bp_torch.solvers.descent import Descent, Direction
from bp_torch.solvers.first_order import ConjugateGradients, FixedRate, SteepestDescent
from bp_torch.solvers.lbfgs import LBFGS
from bp_torch.solvers.preconditioner import Preconditioner, sample_rows
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.scalars import Memory, Scalar, scalar
from bp_torch.sparse import SparseRows

_REHEARSAL_STEPS = 20
_REHEARSAL_LEAST_LAM = 1.0  # with less, its steps go into fitting the sample's noise
REHEARSAL_EVALUATIONS = 1 + _REHEARSAL_STEPS + 1  # at the start, the steps, and all the rows at the end


class Method:
    """Makes the descents of one recipe on one objective. `trainable` is 1 where a parameter may move, else 0."""

    def __init__(self, objective: Objective, trainable: Tensor | None, recipe: Recipe) -> None:
        self.objective, self._trainable, self._recipe = objective, trainable, recipe
        self.has_rehearsal = False
        if recipe.optimizer == "lbfgs":
            self._sample = objective.sample(sample_rows(objective))
            self.has_rehearsal = objective.m >= 4 * self._sample.m and not isinstance(objective.X, SparseRows)

    def with_lambda(self, lam: Tensor) -> Self:
        other = copy.copy(self)
        other.objective = self.objective.with_lambda(lam)
        return other

    def descent(self, start: Tensor | Memory) -> Descent:
        """From these parameters, or from a snapshot."""
        return self._descend(
            self.objective, start, self.direction(start if isinstance(start, Tensor) else start["params"])
        )

    def direction(self, like: Tensor) -> Direction:
        recipe = self._recipe
        if recipe.optimizer == "lbfgs":
            trainable = like.new_ones(like.shape[-1]) if self._trainable is None else self._trainable
            return LBFGS(Preconditioner(self.objective, self._sample, trainable), like)
        if recipe.optimizer == "cg":
            return ConjugateGradients(like)
        return SteepestDescent() if recipe.learning_rate is None else FixedRate(recipe.learning_rate)

    def rehearse(self, start: Descent) -> tuple[Descent, Scalar]:
        """Fit the sample for a while. Give a descent from there, and whether the whole set is the better for it.

        The early steps do not need every row. λ also weighs more on fewer rows, which keeps the hidden units from
        saturating early: on the digits, it saves a third of the full evaluations. It uses up the direction of `start`.
        """
        lam = self.objective.lam
        lam = lam.clamp(min=_REHEARSAL_LEAST_LAM) if isinstance(lam, Tensor) else max(lam, _REHEARSAL_LEAST_LAM)
        rehearsal = self._descend(self._sample.with_lambda(lam), start.params, start.direction)
        for _ in range(_REHEARSAL_STEPS):
            rehearsal.step()
        moved = self._descend(self.objective, rehearsal.params, start.direction)
        is_better = (moved.cost < start.cost) & moved.is_finite
        # If the penalty outweighs the sample, it draws a layer toward zero. The cost is lower there than at random
        # weights, but a deep network does not find its way out again.
        for before, after in zip(self._sizes_of_layers(start), self._sizes_of_layers(moved), strict=True):
            is_better = is_better & (after >= before / 2)
        return moved, is_better

    def _sizes_of_layers(self, descent: Descent) -> list[Scalar]:
        W, _ = weights_and_biases(descent.params, self.objective.architecture)
        return [scalar(torch.linalg.matrix_norm(weights)) for weights in W]

    def _descend(self, objective: Objective, start: Tensor | Memory, direction: Direction) -> Descent:
        def masked(params: Tensor) -> tuple[Tensor, Tensor]:
            cost, gradient = objective(params)
            return cost, gradient if self._trainable is None else gradient.mul_(self._trainable)

        return Descent(masked, start, direction)
