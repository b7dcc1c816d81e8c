"""The training loop: from a network and its examples to a record of each step."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from bp_torch import costs, memory
from bp_torch.architecture import Architecture
from bp_torch.choices import OPTIMIZERS
from bp_torch.errors import InputError, real_number, require_choice, whole_number
from bp_torch.network import Network
from bp_torch.objective import Objective, unroll, weights_and_biases
from bp_torch.solvers.solver import Solver
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import Array, require_finite

_VECTORS = 38  # of the parameters' size, at L-BFGS's peak


@dataclass(frozen=True)
class Progress:
    """Where a fit stands. An iteration is an accepted step; an evaluation is one cost and gradient."""

    cost: float
    iterations: int
    evaluations: int
    seconds: float
    stop_reason: StopReason | None  # None until the end
    params: Tensor = field(repr=False, compare=False)  # unrolled, like the gradient
    gradient: Tensor = field(repr=False, compare=False)


@dataclass(frozen=True)
class State:
    """Beside the weights, all that a fit needs to go on from an iteration."""

    iterations: int = 0
    evaluations: int = 0
    seconds: float = 0.0
    stop_reason: StopReason | None = None
    memory: dict[str, Tensor] = field(default_factory=dict)  # the solver's; at the start it has none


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
        self.net, self.optimizer = net, optimizer
        self.learning_rate, self.target_cost = checked_settings(optimizer, learning_rate, target_cost)
        self.max_iterations = whole_number("iterations", iterations, 0)
        self._parameters = _checked_parameters(net)
        kind = costs.default_kind(net.architecture.output) if kind is None else kind
        self.objective = Objective(net.architecture, X, y, lam, kind, like=net.weights[0])
        self._start = State()
        self._at_rest: tuple[Progress, Solver] | None = None

    def go_on_from(self, state: State) -> None:
        """`net` must hold the weights that went with `state`. The solver takes its memory out of it."""
        if state.iterations > self.max_iterations:
            raise InputError(
                f"the run has taken {state.iterations} iterations, and {self.max_iterations} were asked for; "
                "they count from its start, so ask for more"
            )
        self._start = state

    def state(self) -> State | None:
        """As of the last record, until the next iteration begins. None if the loop was left in mid-iteration."""
        if self._at_rest is None:
            return None
        at, solver = self._at_rest
        return State(
            at.iterations, at.evaluations, at.seconds, at.stop_reason, solver.memory() if at.iterations else {}
        )

    def start_solver(self) -> Solver:
        params = unroll(self.net.thetas())
        trainable = torch.zeros_like(params)
        for mask, parameter in self._beside_parameters(trainable):
            mask.fill_(parameter.requires_grad)
        return Solver(self.objective, params, trainable, self.optimizer, self.learning_rate)

    def run(self, watchers: Sequence[Watcher] = ()) -> Progress:
        """Train. Watchers see the start and each iteration, with the network holding the weights of that moment."""
        in_inference_mode, has_grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        progress = None
        with torch.inference_mode(), torch.autocast(self.objective.inputs.device.type, enabled=False):
            try:
                for progress in self._records(self.start_solver()):
                    if watchers:
                        self._store(progress.params)
                        with torch.inference_mode(in_inference_mode), torch.set_grad_enabled(has_grad):
                            for watcher in watchers:
                                watcher(progress)
            finally:
                if progress is not None:
                    self._store(progress.params)
        assert progress is not None
        # Tensors made in inference mode cannot be changed or differentiated outside it.
        return replace(progress, params=progress.params.clone(), gradient=progress.gradient.clone())

    def _records(self, solver: Solver) -> Iterator[Progress]:
        if not solver.descent.is_finite():
            raise InputError(
                f"the starting cost ({float(solver.descent.cost)}) or its gradient overflows "
                f"{solver.descent.params.dtype}; expected inputs, targets, weights and λ on a smaller scale"
            )
        start = self._start
        iterations, stuck = start.iterations, None
        if iterations:
            solver.recall(start.memory, start.evaluations)
            start.memory.clear()  # it is as large as the solver
            self._started = time.perf_counter() - start.seconds
            stuck = start.stop_reason if start.stop_reason and start.stop_reason.is_final else None
        while True:
            cost, params, gradient = float(solver.descent.cost), solver.descent.params, solver.descent.gradient
            reason = stuck or (StopReason.ITERATIONS if iterations == self.max_iterations else None)
            if self.target_cost is not None and cost <= self.target_cost:
                reason = StopReason.TARGET_COST
            seconds = time.perf_counter() - self._started
            progress = Progress(cost, iterations, solver.evaluations, seconds, reason, params, gradient)
            self._at_rest = progress, solver
            yield progress
            if reason:
                return
            self._at_rest = None
            if solver.iterate():
                iterations += 1
            elif not gradient.any():
                stuck = StopReason.ZERO_GRADIENT
            else:
                stuck = StopReason.DIVERGED if solver.has_overflowed else StopReason.NO_PROGRESS

    def _beside_parameters(self, vector: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each of the network's parameters, after its part of an unrolled vector."""
        W, b = weights_and_biases(vector, self.net.architecture)
        return zip([*W, *b], self._parameters, strict=True)

    def _store(self, params: Tensor) -> None:
        for values, parameter in self._beside_parameters(params):
            parameter.copy_(values)


def checked_settings(
    optimizer: str, learning_rate: float | None, target_cost: float | None
) -> tuple[float | None, float | None]:
    require_choice("optimizer", optimizer, OPTIMIZERS)
    if learning_rate is not None:
        learning_rate = real_number("learning_rate", learning_rate, positive=True)
        if optimizer != "gd":
            raise InputError(f"a learning rate was given to {optimizer}, which finds its own; expected gd")
    return learning_rate, None if target_cost is None else real_number("target_cost", target_cost)


def require_memory(architecture: Architecture, rows: int, dtype: torch.dtype, device: torch.device) -> None:
    """For the solver's vectors and the targets, which is all that training holds beside X that can be large."""
    values = _VECTORS * architecture.parameter_count + rows * architecture.sizes[-1]
    free = None
    if device.type == "cuda":
        values += rows * architecture.sizes[0]  # X has yet to move there
        free = (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    job = f"training {architecture} on {rows:,} rows"
    memory.require(values * dtype.itemsize, job, "use fewer hidden units, columns or classes", free)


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
