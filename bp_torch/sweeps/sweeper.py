"""Training and scoring the networks of a sweep, a stack at a time."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from torch import Tensor

from bp_torch import memory
from bp_torch.errors import InputError
from bp_torch.network import Network
from bp_torch.objective import Objective, StartOverflowsError, unroll
from bp_torch.signals import HeldSignals
from bp_torch.solvers.stack import Outcome
from bp_torch.solvers.stops import StopReason
from bp_torch.stacking import can_stack, in_pieces, stack_of
from bp_torch.sweeps.grid import Grid, Hidden
from bp_torch.sweeps.results import Member, Sweep
from bp_torch.tensors import plain_arithmetic
from bp_torch.training import Progress, Training, store


class Sweeper:
    """A member is `network_of(hidden, seed)`, trained as `training_of(network, lam)` would train it.

    Without a `score`, the targets choose one. `scale` turns a regression's errors into the label's units.
    Making it checks every shape, before any is trained.
    """

    def __init__(
        self,
        grid: Grid,
        network_of: Callable[[Hidden, int], Network],
        training_of: Callable[[Network, float], Training],
        score: str | None = None,
        scale: float = 1.0,
    ) -> None:
        self.grid, self._network_of, self.training_of, self._scale = grid, network_of, training_of, scale
        bytes_for_each_seed = 0
        for hidden in grid.hidden:
            net = network_of(hidden, grid.seeds[0])
            bytes_for_each_seed += len(grid.lams) * sum(parameter.nbytes for parameter in net.parameters())
        self.example = training_of(net, 0)
        objective = self.example.objective
        job, remedy = f"keeping {len(grid):,} networks", "try fewer or smaller ones"
        memory.require(bytes_for_each_seed * len(grid.seeds), job, remedy, objective.targets.device)
        self._score = score or _score_of(self.example)
        self._members: list[Member] = []
        self._seconds = 0.0

    @property
    def result(self) -> Sweep:
        """Of the members so far."""
        return Sweep(self._members.copy(), self._score, self.example.objective.weights is not None, self._seconds)

    def checked_result(self) -> Sweep:
        result = self.result
        if not result.sound:
            raise InputError("every network diverged; use a lower learning rate or λ, or smaller inputs")
        return result

    def run(self, show: Callable[[float], object] = lambda _: None) -> None:
        """`show` is told about how many networks are done."""
        self._started, grid = time.perf_counter(), self.grid
        for hidden in grid.hidden:
            shared = self.training_of(self._network_of(hidden, grid.seeds[0]), 0)
            pairs = list(product(grid.lams, grid.seeds))
            for piece in in_pieces(pairs, shared.objective) if can_stack(shared.recipe) else [[each] for each in pairs]:
                untrained = [
                    Member(lam, hidden, seed, self._network_of(hidden, seed), math.inf, 0, 1, StopReason.DIVERGED)
                    for lam, seed in piece
                ]
                if len(piece) > 1:
                    self._together(untrained, shared, show)
                else:
                    self._add(self._alone(untrained[0]), shared)
                show(len(self._members))

    def _together(self, members: Sequence[Member], shared: Training, show: Callable[[float], object]) -> None:
        """A signal waits for the step in hand, and the members are then kept as they stand."""
        nets, lams = [member.network for member in members], [member.lam for member in members]
        stack = stack_of(nets, lams, shared.objective, shared.recipe)
        with HeldSignals() as signals:
            try:
                while not stack.is_done:
                    stack.advance()
                    show(len(self._members) + len(members) * stack.share_done)
                    signals.release()
            finally:
                for member, outcome in zip(members, stack.outcomes() if stack.is_at_rest else (), strict=False):
                    if outcome.iterations or outcome.stop_reason != StopReason.INTERRUPTED:
                        store(outcome.params, member.network)
                        self._add(_ended(member, outcome), shared)

    def _add(self, member: Member, shared: Training) -> None:
        self._members.append(self._scored(member, shared))
        self._seconds = time.perf_counter() - self._started

    def _alone(self, member: Member) -> Member:
        try:
            result = self.training_of(member.network, member.lam).run()
        except StartOverflowsError:
            return member
        return replace(_ended(member, result), best_iteration=result.best_iteration)

    def _scored(self, member: Member, shared: Training) -> Member:
        if member.stop_reason == StopReason.DIVERGED:
            return member
        params, validation = unroll(member.network.thetas()), shared.validation
        with plain_arithmetic(params):
            scores = {"train_score": self._measure(shared.objective, params)}
            if validation is not None:
                scores |= {
                    "validation_score": self._measure(validation, params),
                    "validation_cost": validation.value(params),
                }
        if not all(map(math.isfinite, scores.values())):
            return replace(member, stop_reason=StopReason.DIVERGED)
        return replace(member, **scores)  # type: ignore[arg-type]

    def _measure(self, objective: Objective, params: Tensor) -> float:
        if self._score == "accuracy":
            return 1 - objective.error_rate(params)
        cost = objective.value(params)
        return cost if self._score == "cost" else self._scale * math.sqrt(2 * cost / len(objective.targets))


def _ended(member: Member, result: Outcome | Progress) -> Member:
    return replace(member, **{name: getattr(result, name) for name in Outcome._fields if name != "params"})


def _score_of(training: Training) -> str:
    sets = [each for each in (training.objective, training.validation) if each is not None]
    is_linear = training.net.architecture.output == "linear"
    if all(each.labels is not None or (each.has_classes and not is_linear) for each in sets):
        return "accuracy"
    return "rmse" if training.objective.kind == "squared_error" else "cost"
