"""Many networks of one shape through one full-batch solver. Each takes the steps that it would take alone."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bp_torch.objective import Objective
from bp_torch.solvers.descent import Descent
from bp_torch.solvers.method import Method
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.reports import Report, report_of_start, steps_at_once, take_steps, why_stuck
from bp_torch.solvers.scalars import packed, read, unpacked
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import plain_arithmetic

Mask = NDArray[np.bool_]

# A member's is kept as its place here. The first is for one that has yet to stop.
_REASONS = [
    StopReason[name]
    for name in ("INTERRUPTED", "TARGET_COST", "ITERATIONS", "ZERO_GRADIENT", "NO_PROGRESS", "DIVERGED")
]
_NARROWING = 1.5  # about what it costs, in steps, to leave the stopped members behind


class Outcome(NamedTuple):
    params: Tensor
    cost: float
    iterations: int
    evaluations: int
    stop_reason: StopReason


class Stack:
    """`params` has a row for each member, and `lams` a number. Call `advance` until it `is_done`.

    A member stops at the recipe's iterations or target cost, or where it is stuck. Its end then overwrites its row.
    """

    def __init__(self, objective: Objective, params: Tensor, lams: Tensor, recipe: Recipe) -> None:
        self._method, self._recipe = Method(objective, None, recipe), recipe
        self._params, self._lams = params, lams[:, None]
        self._cost = np.zeros(len(params))
        self._iterations, self._evaluations, self._reasons = np.zeros((3, len(params)), np.int64)
        self._descent: Descent | None = None
        self._members = np.arange(len(params))  # those in the descent, of which some may have stopped
        self._wasted = 0.0  # steps that went to those
        self.is_at_rest = True  # unless an error has cut `advance` short

    @property
    def is_done(self) -> bool:
        return bool(self._reasons.all())

    @property
    def share_done(self) -> float:
        return float(np.where(self._reasons, 1, self._iterations / max(1, self._recipe.iterations)).mean())

    def outcomes(self) -> list[Outcome]:
        """A member that has yet to stop is `interrupted`, at its lowest point so far."""
        if self._descent is not None:
            now = report_of_start(self._descent)
            for i in np.flatnonzero(self._is_running).tolist():
                self._keep(now, i)
        counts = zip(*(each.tolist() for each in self._counts().values()), strict=True)
        return [
            Outcome(params, cost, iterations, evaluations, _REASONS[place])
            for params, (cost, iterations, evaluations, place) in zip(self._params, counts, strict=True)
        ]

    def advance(self) -> None:
        """By one step or, on an accelerator, by a few."""
        self.is_at_rest = False
        with plain_arithmetic(self._params):
            if self._descent is None:
                self._begin()
            else:
                self._go_on(self._descent)
        self.is_at_rest = True

    def memory(self) -> dict[str, Tensor]:
        """After `advance`, all that the next ones depend on. They will change it in place."""
        own = {name: getattr(self, f"_{name}") for name in ("params", "members", "wasted", *self._counts())}
        snapshot = {} if self._descent is None else self._descent.snapshot()
        return {name: packed(value) for name, value in (snapshot | {f"stack.{k}": v for k, v in own.items()}).items()}

    def recall(self, memory: Mapping[str, Tensor]) -> None:
        for name, counts in self._counts().items():
            counts[:] = memory[f"stack.{name}"].numpy()
        self._params.copy_(memory["stack.params"])
        self._members, self._wasted = memory["stack.members"].numpy().copy(), float(memory["stack.wasted"])
        if "params" in memory:
            snapshot = {k: unpacked(v, like=self._params) for k, v in memory.items() if not k.startswith("stack.")}
            with plain_arithmetic(self._params):
                self._descent = self._members_method().descent(snapshot)

    def _counts(self) -> dict[str, NDArray[np.generic]]:
        return {name: getattr(self, f"_{name}") for name in ("cost", "iterations", "evaluations", "reasons")}

    @property
    def _is_running(self) -> Mask:
        return self._reasons[self._members] == 0

    def _members_method(self) -> Method:
        return self._method.with_lambda(self._lams[self._members.tolist()])

    def _begin(self) -> None:
        """With every member; and later, with those that the rehearsal did no good."""
        is_first, self._members = not self._evaluations.any(), np.flatnonzero(self._reasons == 0)
        method = self._members_method()
        self._descent = method.descent(self._params[self._members.tolist()])
        if not is_first:
            return
        self._evaluations += 1
        start = report_of_start(self._descent)
        self._see(start._replace(is_stuck=~start.is_finite))
        goes_on = self._is_running
        if method.rehearsal_evaluations and goes_on.any():
            self._evaluations[goes_on] += method.rehearsal_evaluations
            self._descent, is_better = method.rehearse(self._descent)
            goes_on &= read(is_better)[0] > 0
            self._see(report_of_start(self._descent)._replace(accepted=goes_on), among=goes_on)
            goes_on &= self._is_running
        if not goes_on.all():
            self._narrow(self._descent, goes_on)

    def _go_on(self, descent: Descent) -> None:
        left = self._recipe.iterations - self._iterations[self._members[self._is_running]].min()
        for report in take_steps(descent, min(steps_at_once(descent.params), left)):
            self._evaluations[self._members] += self._is_running
            self._see(report)
            self._wasted += 1 - self._is_running.mean()
        if self._wasted >= _NARROWING or not self._is_running.any():
            self._narrow(descent, self._is_running)

    def _see(self, report: Report, among: Mask | None = None) -> None:
        members, target = self._members, self._recipe.target_cost
        among = self._is_running if among is None else among
        self._iterations[members] += among & report.accepted
        is_low = report.cost <= (-np.inf if target is None else target)
        has_run_out = self._iterations[members] == self._recipe.iterations
        for i in np.flatnonzero(among & (report.is_stuck | is_low | has_run_out)).tolist():
            reason = StopReason.TARGET_COST if is_low[i] else StopReason.ITERATIONS
            if report.is_stuck[i]:
                reason = why_stuck(report.gradient[i], report.is_finite[i])
            self._keep(report, i)
            self._reasons[members[i]] = _REASONS.index(reason)

    def _keep(self, report: Report, i: int) -> None:
        member = int(self._members[i])
        self._params[member], self._cost[member] = report.params[i], report.cost[i]

    def _narrow(self, descent: Descent, keep: Mask) -> None:
        snapshot, rows = descent.snapshot(), torch.from_numpy(np.flatnonzero(keep)).to(self._params.device)
        for name, value in snapshot.items():
            if not isinstance(value, int):
                snapshot[name] = value.index_select(0, rows) if isinstance(value, Tensor) else value[keep]
        self._members, self._wasted = self._members[keep], 0.0
        self._descent = self._members_method().descent(snapshot) if keep.any() else None
