"""Putting a full-batch solver together, and taking it from one accepted step to the next."""

import math
from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from bp_torch.objective import Objective, weights_and_biases
from bp_torch.solvers.descent import Descent, Direction
from bp_torch.solvers.first_order import ConjugateGradients, FixedRate, SteepestDescent
from bp_torch.solvers.lbfgs import LBFGS
from bp_torch.solvers.preconditioner import Preconditioner
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.scalars import packed, read, unpacked
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import is_concrete

_SAMPLE_ROWS = 1024  # or a sixteenth of the rows, if that is more
_MOST_WRITTEN_OUT = 2**22  # values, in a sample of sparse rows
_REHEARSAL_STEPS = 20
_REHEARSAL_LEAST_LAM = 1.0  # with less, its steps go into fitting the sample's noise


class FullBatch:
    """`descent` holds the weights, the cost and the gradient. `trainable` is 1 where a parameter may move, else 0."""

    def __init__(self, objective: Objective, params: Tensor, trainable: Tensor | None, recipe: Recipe) -> None:
        self._objective, self._trainable = objective, torch.ones_like(params) if trainable is None else trainable
        self._tally = Counter[str]()
        self._rehearsal_is_due = False
        self._has_overflowed = False  # whether the last search ended on a trial that was not finite
        direction: Direction
        if recipe.optimizer == "lbfgs":
            is_dense = isinstance(objective.X, Tensor)
            rows = max(_SAMPLE_ROWS, objective.m // 16)
            rows = rows if is_dense else min(rows, max(32, _MOST_WRITTEN_OUT // objective.X.shape[1]))
            self._sample = objective.sample(rows, max(objective.lam, _REHEARSAL_LEAST_LAM))
            self._rehearsal_is_due = is_dense and objective.m >= 4 * rows
            direction = self._lbfgs()
        elif recipe.optimizer == "cg":
            direction = ConjugateGradients(like=params)
        else:
            direction = SteepestDescent() if recipe.learning_rate is None else FixedRate(recipe.learning_rate)
        self.descent = self._descend(objective, params, direction)
        if is_concrete(params):
            objective.require_no_overflow(self.cost, self.gradient)

    @property
    def params(self) -> Tensor:
        return self.descent.params

    @property
    def cost(self) -> float:
        return float(self.descent.cost)

    @property
    def gradient(self) -> Tensor:
        return self.descent.gradient

    @property
    def evaluations(self) -> int:
        return self._tally["evaluations"]

    def memory(self) -> dict[str, Tensor]:
        """After an iteration, all that the next ones depend on but the weights. They will change it in place."""
        return {name: packed(value) for name, value in self.descent.memory().items()}

    def recall(self, memory: Mapping[str, Tensor], evaluations: int) -> None:
        """Go on from an iteration, given a new solver that was made with that iteration's weights."""
        self.descent.recall({name: unpacked(value, like=self._trainable) for name, value in memory.items()})
        self._tally["evaluations"], self._rehearsal_is_due = evaluations, False

    def exact_cost(self) -> float:
        return self.cost

    def gradient_at(self, params: Tensor) -> Tensor:
        return self._objective(params)[1].mul_(self._trainable)

    def ending(self, reason: StopReason) -> tuple[Tensor, float, StopReason]:
        """The last weights, which are also the lowest."""
        return self.params, self.cost, reason

    def slow_down(self) -> bool:
        return False

    def iterate(self) -> StopReason | None:
        """Take one accepted step, or say why there was none to take."""
        if self._step():
            return None
        if not self.gradient.any():
            return StopReason.ZERO_GRADIENT
        return StopReason.DIVERGED if self._has_overflowed else StopReason.NO_PROGRESS

    def _step(self) -> bool:
        if self._rehearsal_is_due:
            self._rehearsal_is_due = False
            if self._rehearse():
                return True
        # A search that gives up starts afresh, with no history.
        if self._search(self.descent) or self._search(self.descent):
            return True
        return isinstance(self.descent.direction, LBFGS) and self._try_straight_downhill()

    def _search(self, descent: Descent) -> bool:
        """Step until the line search ends, and say whether it found a lower point."""
        while True:
            trial = descent.step()
            accepted, ended = read(trial.accepted, trial.ended)
            if ended:
                self._has_overflowed = not accepted and not math.isfinite(trial.slope_after)
                return bool(accepted)

    def _try_straight_downhill(self) -> bool:
        """A last resort, for where rounding has spoilt the preconditioner, as on inputs with a huge offset."""
        plain = self._descend(self._objective, self.descent.params, SteepestDescent())
        if not self._search(plain):
            return False
        self.descent = self._descend(self._objective, plain.params, self._lbfgs())
        return True

    def _rehearse(self) -> bool:
        """Fit the sample for a while, and move there if the whole set is the better for it.

        The early steps do not need every row. λ also weighs more on fewer rows, which keeps the hidden units from
        saturating early: on the digits, it saves a third of the full evaluations.
        """
        start = self.descent
        rehearsal = self._descend(self._sample, start.params, start.direction)
        for _ in range(_REHEARSAL_STEPS):
            rehearsal.step()
        # If the penalty outweighs the sample, it draws a layer toward zero. The cost is lower there than at random
        # weights, but a deep network does not find its way out again.
        before, after = (
            weights_and_biases(p, self._objective.architecture)[0] for p in (start.params, rehearsal.params)
        )
        if all(new.norm() >= old.norm() / 2 for old, new in zip(before, after, strict=True)):
            moved = self._descend(self._objective, rehearsal.params, start.direction)
            if moved.cost < start.cost and moved.is_finite():
                self.descent = moved
                return True
        start.direction = self._lbfgs()
        return False

    def _lbfgs(self) -> LBFGS:
        return LBFGS(Preconditioner(self._objective, self._sample, self._trainable), like=self._trainable)

    def _descend(self, objective: Objective, params: Tensor, direction: Direction) -> Descent:
        # With `self` in it, `evaluate` would make a cycle, and the solver's memory would outlive the fit.
        tally, trainable = self._tally, self._trainable

        def evaluate(params: Tensor) -> tuple[Tensor, Tensor]:
            tally["evaluations"] += 1
            cost, gradient = objective(params)
            return cost, gradient.mul_(trainable)

        return Descent(evaluate, params, direction)
