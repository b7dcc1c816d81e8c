"""When a fit has done enough, and which weights it ends with."""

import math
from collections.abc import Callable, Mapping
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
_TIE_BREAK = 1e-9


class Stopping:
    """Patience watches `score` on the validation rows if there is one, else their cost, else the training cost."""

    def __init__(self, objective: Objective, recipe: Recipe, validation: Objective | None) -> None:
        self._objective, self._recipe, self._validation = objective, recipe, validation
        self.score: Score | None = None
        self.best: Tensor | None = None  # kept only where patience watches validation rows
        self._least_error, self.best_iteration, self._waited = math.inf, 0, 0
        self._until_correct = recipe.until_correct
        if self._until_correct is None:
            is_classic = (recipe.optimizer, recipe.batch_size, objective.kind) == ("sgd", 1, "squared_error")
            has_another_rule = recipe.target_cost is not None or recipe.patience is not None
            is_regression = objective.architecture.output == "linear"
            self._until_correct = is_classic and not has_another_rule and not is_regression and self._has_classes()
        elif self._until_correct and not self._has_classes():
            raise InputError(
                "stopping when all are correct needs classes; expected class labels, or targets of 0 and 1"
            )

    def see(self, solver: Solver, iterations: int, validation_cost: float | None) -> None:
        """Call once for the start, and once for each iteration."""
        if self._recipe.patience is None or (iterations == 0 and (validation_cost is None or self.score)):
            return
        error = solver.cost if validation_cost is None else validation_cost
        if self.score is not None and self._validation is not None:
            # Accuracy can stand still for many epochs while the weights improve.
            error = _TIE_BREAK * math.atan(error) - self.score(self._validation, solver.params)
        self._waited = 0 if error < self._least_error - (self._recipe.tolerance or 0) else self._waited + 1
        if error < self._least_error:
            self._least_error, self.best_iteration = error, iterations
            self.best = None if validation_cost is None else solver.params
        # A sigmoid network can sit on its first plateau for a long time, and a rare class is learnt late.
        if self._waited >= self._recipe.patience and (
            self._is_on_plateau(solver.cost) or solver.slow_down() or self._gives_one_class(solver.params)
        ):
            self._waited = 0

    def reason(self, solver: Solver, iterations: int) -> StopReason | None:
        recipe = self._recipe
        if recipe.target_cost is not None and solver.exact_cost() <= recipe.target_cost:
            return StopReason.TARGET_COST
        if self._until_correct and iterations and self._objective.error_rate(solver.params) == 0:
            return StopReason.ALL_CORRECT
        if recipe.patience is not None and iterations and self._waited >= recipe.patience:
            return StopReason.PLATEAU if self._validation is None else StopReason.EARLY_STOPPING
        if recipe.least_gradient is not None and solver.gradient.abs().max() <= recipe.least_gradient:
            return StopReason.ZERO_GRADIENT
        has_run_out = iterations == recipe.iterations or solver.evaluations > (recipe.most_evaluations or math.inf)
        return StopReason.ITERATIONS if has_run_out else None

    def memory(self) -> dict[str, Tensor]:
        if self._recipe.patience is None:
            return {}
        own = {"least_error": self._least_error, "best_iteration": self.best_iteration, "waited": self._waited}
        best = {} if self.best is None else {"patience.best": self.best}
        return best | {f"patience.{name}": packed(value) for name, value in own.items()}

    def recall(self, memory: Mapping[str, Tensor]) -> None:
        if "patience.waited" in memory:
            self._least_error, self._waited = float(memory["patience.least_error"]), int(memory["patience.waited"])
            self.best_iteration = int(memory["patience.best_iteration"])
        if "patience.best" in memory:
            self.best = memory["patience.best"].to(self._objective.targets, copy=True)

    def _has_classes(self) -> bool:
        targets = self._objective.targets
        return bool(((targets == 0) | (targets == 1)).all())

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
        return self._objective.value_of_constant(self._objective.best_constant())
