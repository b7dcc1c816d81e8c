"""The training loop: from a network and its examples to a record of each step."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from bp_torch import costs
from bp_torch.choices import OPTIMIZERS
from bp_torch.errors import InputError, real_number, require_choice, whole_number
from bp_torch.network import Network
from bp_torch.objective import Objective, unroll, weights_and_biases
from bp_torch.solvers.descent import Descent, Direction
from bp_torch.solvers.first_order import ConjugateGradients, FixedRate, SteepestDescent
from bp_torch.solvers.lbfgs import LBFGS
from bp_torch.solvers.preconditioner import Preconditioner
from bp_torch.solvers.scalars import read
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import Array, require_finite


@dataclass(frozen=True)
class Progress:
    """Where a fit stands. An iteration is an accepted step; an evaluation is one cost and gradient."""

    cost: float
    iterations: int
    evaluations: int
    seconds: float
    stop_reason: StopReason | None  # None until the end
    gradient: Tensor = field(repr=False, compare=False)  # unrolled


Watcher = Callable[[Progress], object]


class Training:
    """Checks its arguments when made, and trains `net` in place when run."""

    def __init__(
        self,
        net: Network,
        X: Array,
        y: Array,
        lam: float,
        optimizer: str,
        iterations: int,
        target_cost: float | None,
        kind: str | None,
        learning_rate: float | None,
    ) -> None:
        self._started = time.perf_counter()
        require_choice("optimizer", optimizer, OPTIMIZERS)
        if learning_rate is not None:
            learning_rate = real_number("learning_rate", learning_rate, positive=True)
            if optimizer != "gd":
                raise InputError(f"a learning rate was given to {optimizer}, which finds its own; expected gd")
        self.net, self.optimizer, self.learning_rate = net, optimizer, learning_rate
        self.max_iterations = whole_number("iterations", iterations, 0)
        self.target_cost = None if target_cost is None else real_number("target_cost", target_cost)
        self._parameters = _checked_parameters(net)
        self.kind = costs.default_kind(net.architecture.output) if kind is None else kind
        self.objective = Objective(net.architecture, X, y, lam, self.kind, like=net.weights[0])

    def start_solver(self) -> Descent:
        params = unroll(self.net.thetas())
        trainable = torch.zeros_like(params)
        for mask, parameter in self._beside_parameters(trainable):
            mask.fill_(parameter.requires_grad)

        def with_frozen_parameters(params: Tensor) -> tuple[Tensor, Tensor]:
            cost, gradient = self.objective(params)
            return cost, gradient * trainable

        direction: Direction
        if self.optimizer == "lbfgs":
            direction = LBFGS(Preconditioner(self.objective, trainable), like=params)
        elif self.optimizer == "cg":
            direction = ConjugateGradients(like=params)
        else:
            direction = SteepestDescent() if self.learning_rate is None else FixedRate(self.learning_rate)
        return Descent(with_frozen_parameters, params, direction)

    def run(self, watchers: Sequence[Watcher] = ()) -> Progress:
        """Train. Watchers see the start and each iteration, with the network holding the weights of that moment."""
        caller_modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        with torch.inference_mode(), torch.autocast(self.objective.inputs.device.type, enabled=False):
            solver = self.start_solver()
            try:
                for progress in self._descend(solver):
                    if watchers:
                        self._store(solver.params)
                        with torch.inference_mode(caller_modes[0]), torch.set_grad_enabled(caller_modes[1]):
                            for watcher in watchers:
                                watcher(progress)
            finally:
                self._store(solver.params)
        return progress

    def _descend(self, solver: Descent) -> Iterator[Progress]:
        cost, iterations, evaluations, failures = float(solver.cost), 0, 1, 0
        if not (math.isfinite(cost) and solver.gradient.isfinite().all()):
            raise InputError(
                f"the starting cost ({cost}) or its gradient overflows {solver.params.dtype}; "
                "expected inputs, targets, weights and λ on a smaller scale"
            )
        while True:
            reason = self._stop_reason(cost, iterations, failures, solver.gradient)
            yield Progress(cost, iterations, evaluations, time.perf_counter() - self._started, reason, solver.gradient)
            if reason:
                return
            accepted, failures = 0.0, 0
            # A search that gives up starts afresh, with no history. Twice running, there is no way down.
            while not accepted and failures < 2:
                trial = solver.step()
                cost, accepted, gave_up = read(solver.cost, trial.accepted, trial.gave_up)
                evaluations += 1
                failures += int(gave_up)
            iterations += int(accepted)

    def _stop_reason(self, cost: float, iterations: int, failures: int, gradient: Tensor) -> StopReason | None:
        if self.target_cost is not None and cost <= self.target_cost:
            return StopReason.TARGET_COST
        if failures == 2:
            return StopReason.NO_PROGRESS if gradient.any() else StopReason.ZERO_GRADIENT
        return StopReason.ITERATIONS if iterations == self.max_iterations else None

    def _beside_parameters(self, vector: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each of the network's parameters, after its part of an unrolled vector."""
        W, b = weights_and_biases(vector, self.net.architecture)
        return zip([*W, *b], self._parameters, strict=True)

    def _store(self, params: Tensor) -> None:
        for values, parameter in self._beside_parameters(params):
            parameter.copy_(values)


def _checked_parameters(net: Network) -> list[Tensor]:
    """Every weight and then every bias, if `fit` can train them."""
    if not isinstance(net, Network):
        raise InputError(f"net is a {type(net).__name__}; expected a bp_torch.Network")
    parameters = [*net.weights, *net.biases]
    dtypes = {parameter.dtype for parameter in parameters}
    if dtypes not in ({torch.float32}, {torch.float64}):
        raise InputError(f"the network is {' and '.join(map(str, dtypes))}; expected float32 or float64")
    if len({id(parameter) for parameter in parameters if isinstance(parameter, nn.Parameter)}) < len(parameters):
        raise InputError(
            "the network has tied, pruned or parametrised weights; expected a plain Parameter for each "
            "(train it with `net.cost` and `torch.optim` instead)"
        )
    if not any(parameter.requires_grad for parameter in parameters):
        raise InputError("every parameter is frozen; expected at least one with requires_grad=True")
    for name, parameter in net.named_parameters():
        require_finite(name, parameter)
    return parameters
