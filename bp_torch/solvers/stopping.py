"""When a fit has done enough, and which weights it ends with."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from bp_torch.errors import InputError
from bp_torch.objective import Objective
from bp_torch.solvers.full_batch import FullBatch
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.scalars import packed
from bp_torch.solvers.stochastic import Stochastic
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import class_indices

Solver = FullBatch | Stochastic
Score = Callable[[Objective, Tensor], float]
"""Of unrolled weights on the validation rows, where higher is better."""

_PLATEAU = 0.02  # how near the cost is to that of giving every example the same answer
_LONGER_ON_A_PLATEAU = 10
_ANY_FALL = 1e-4  # relative
_TIE_BREAK = 1e-9


@dataclass
class _Waiting:
    """What patience has seen. The error is what it judges by; the cost may be the same, or only go with it."""

    least_error: float = math.inf
    best_iteration: int = 0
    waited: int = 0  # iterations since the error last fell by the tolerance
    least_cost: float = math.inf
    idle: int = 0  # iterations since the cost last fell at all
    has_run_out: bool = False


class Stopping:
    """Patience watches `score` on the validation rows if there is one, else their cost, else the training cost."""

    def __init__(self, objective: Objective, recipe: Recipe, validation: Objective | None) -> None:
        self._objective, self._recipe, self._validation = objective, recipe, validation
        self.score: Score | None = None
        self.best: Tensor | None = None  # kept only where patience watches validation rows
        self.seen = _Waiting()
        self.until_correct = recipe.until_correct
        if self.until_correct is None:
            is_classic = (recipe.optimizer, recipe.batch_size, objective.kind) == ("sgd", 1, "squared_error")
            has_another_rule = recipe.target_cost is not None or recipe.patience is not None
            self.until_correct = is_classic and not has_another_rule and objective.has_classes
            if self.until_correct and objective.architecture.output == "linear":  # 0 and 1 may be quantities
                self.until_correct = objective.labels is not None
        elif self.until_correct and not objective.has_classes:
            raise InputError("stopping when all are correct needs classes; expected labels, or targets of 0 and 1")

    def see(self, solver: Solver, iterations: int, validation_cost: float | None) -> None:
        """Call once for the start, and once for each iteration."""
        patience, seen = self._recipe.patience, self.seen
        if patience is None or (iterations == 0 and (validation_cost is None or self.score)):
            return
        error = cost = solver.cost if validation_cost is None else validation_cost
        if self.score is not None and self._validation is not None:
            # Accuracy can stand still for many epochs while the weights improve.
            error = _TIE_BREAK * math.atan(cost) - self.score(self._validation, solver.params)
        seen.waited = 0 if error < seen.least_error - (self._recipe.tolerance or 0) else seen.waited + 1
        if error < seen.least_error:
            seen.least_error, seen.best_iteration = error, iterations
            self.best = None if validation_cost is None else solver.params
        seen.idle += 1
        if cost < (1 - _ANY_FALL) * seen.least_cost:
            seen.least_cost, seen.idle = cost, 0

        seen.has_run_out = seen.waited >= patience and not self._is_too_soon(solver, patience)
        if seen.has_run_out and solver.slow_down():
            seen.has_run_out, seen.waited = False, 0

    def reason(self, solver: Solver, iterations: int) -> StopReason | None:
        recipe = self._recipe
        if recipe.target_cost is not None and solver.exact_cost() <= recipe.target_cost:
            return StopReason.TARGET_COST
        if self.until_correct and iterations and self._objective.error_rate(solver.params) == 0:
            return StopReason.ALL_CORRECT
        if self.seen.has_run_out and iterations:
            return StopReason.PLATEAU if self._validation is None else StopReason.EARLY_STOPPING
        if recipe.least_gradient is not None and solver.gradient.abs().max() <= recipe.least_gradient:
            return StopReason.ZERO_GRADIENT
        has_run_out = iterations == recipe.iterations or solver.evaluations > (recipe.most_evaluations or math.inf)
        return StopReason.ITERATIONS if has_run_out else None

    def memory(self) -> dict[str, Tensor]:
        if self._recipe.patience is None:
            return {}
        best = {} if self.best is None else {"patience.best": self.best}
        return best | {f"patience.{name}": packed(value) for name, value in vars(self.seen).items()}

    def recall(self, memory: Mapping[str, Tensor]) -> None:
        if "patience.waited" in memory:
            vars(self.seen).update({name: memory[f"patience.{name}"].item() for name in vars(self.seen)})
        if "patience.best" in memory:
            self.best = memory["patience.best"].to(self._objective.targets, copy=True)

    def _is_too_soon(self, solver: Solver, patience: int) -> bool:
        """A sigmoid network can sit on its first plateau for a long time, and a rare class is learnt late."""
        # Validation rows can show that there is nothing to learn, and an adaptive rate may be what is too high.
        must_end = self._validation is not None or self._recipe.schedule == "adaptive"
        has_waited = must_end and self.seen.idle >= _LONGER_ON_A_PLATEAU * patience
        if not has_waited and self._is_on_plateau(solver.cost):
            return True
        return self.seen.idle < patience and self._gives_one_class(solver.params)

    def _gives_one_class(self, params: Tensor) -> bool:
        """Or all but: the other classes are given a tenth as often as they occur."""
        objective = self._objective
        if objective.labels is None:
            return False
        z = objective.logits(params if self.best is None else self.best)
        given = class_indices(z, objective.architecture.output)
        others, truly = (len(each) - int(each.bincount().max()) for each in (given, objective.labels))
        return 10 * others < truly

    def _is_on_plateau(self, cost: float) -> bool:
        return abs(cost - self._cost_of_guessing) < _PLATEAU * self._cost_of_guessing

    @cached_property
    def _cost_of_guessing(self) -> float:
        return self._objective.value_at(self._objective.best_constant())
