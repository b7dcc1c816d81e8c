"""Taking one network's full-batch solver from one accepted step to the next."""

from collections import deque
from collections.abc import Mapping

from torch import Tensor

from bp_torch.objective import Objective
from bp_torch.solvers.method import Method
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.reports import Report, report_of_start, steps_at_once, take_steps, why_stuck
from bp_torch.solvers.scalars import Memory, packed, unpacked
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import plain_arithmetic


class FullBatch:
    """On an accelerator `descent` runs some steps ahead, and they are given out one iteration at a time."""

    def __init__(self, objective: Objective, params: Tensor, trainable: Tensor | None, recipe: Recipe) -> None:
        self._method, self._iterations_left = Method(objective, trainable, recipe), recipe.iterations
        self._rehearsal_is_due = self._method.rehearsal_evaluations > 0
        self.descent, self.evaluations = self._method.descent(params), 1
        self._ahead = deque[Report]()
        self._way_back: tuple[Memory, int] = {}, 0  # a snapshot, and the evaluations up to it
        self._at = report_of_start(self.descent)
        if not self._at.is_finite:
            objective.require_no_overflow(self.cost, self.gradient)

    @property
    def params(self) -> Tensor:
        return self._at.params

    @property
    def cost(self) -> float:
        return float(self._at.cost)

    @property
    def gradient(self) -> Tensor:
        return self._at.gradient

    def memory(self) -> dict[str, Tensor]:
        """After an iteration, all that the next ones depend on but the weights. They will change it in place."""
        if self._ahead:
            self._take_back_the_steps_ahead()
        return {name: packed(value) for name, value in self.descent.memory().items()}

    def recall(self, memory: Mapping[str, Tensor], evaluations: int) -> None:
        """Go on from an iteration, given a new solver that was made with that iteration's weights."""
        self.descent.recall({name: unpacked(value, like=self.params) for name, value in memory.items()})
        self.evaluations, self._rehearsal_is_due = evaluations, False

    def exact_cost(self) -> float:
        return self.cost

    def gradient_at(self, params: Tensor) -> Tensor:
        return self.descent.objective(params)[1]

    def ending(self, reason: StopReason) -> tuple[Tensor, float, StopReason]:
        """The last weights, which are also the lowest."""
        return self.params, self.cost, reason

    def slow_down(self) -> bool:
        return False

    def iterate(self) -> StopReason | None:
        """Take one accepted step, or say why there was none to take."""
        if not (self._rehearsal_is_due and self._rehearse()):
            while not (report := self._next_step()).accepted:
                if report.is_stuck:
                    return why_stuck(report.gradient, report.is_finite)
            self._at = report
        self._iterations_left -= 1
        return None

    def _next_step(self) -> Report:
        if not self._ahead:
            count = max(1, min(steps_at_once(self.params), self._iterations_left))
            if count > 1:
                self._way_back[0].clear()  # it is as large as the solver
                snapshot = self.descent.snapshot().items()
                self._way_back = {k: v.clone() if isinstance(v, Tensor) else v for k, v in snapshot}, self.evaluations
            self._ahead.extend(take_steps(self.descent, count))
        self.evaluations += 1
        return self._ahead.popleft()

    def _take_back_the_steps_ahead(self) -> None:
        """The same steps give the same bits, so it goes back to the snapshot, and repeats those that were given out."""
        snapshot, evaluations = self._way_back
        with plain_arithmetic(self.params):
            self.descent.restore(snapshot)
            for _ in range(self.evaluations - evaluations):
                self.descent.step()
        self._ahead.clear()

    def _rehearse(self) -> bool:
        moved, is_better = self._method.rehearse(self.descent)
        self._rehearsal_is_due = False
        self.evaluations += self._method.rehearsal_evaluations
        if not is_better:
            self.descent = self._method.descent(self.params)
            return False
        self.descent, self._at = moved, report_of_start(moved)
        return True
