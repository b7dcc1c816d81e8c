"""The training loop: from a network and its examples to a record of each step."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch import costs, memory
from bp_torch.architecture import Architecture
from bp_torch.errors import InputError
from bp_torch.network import Network
from bp_torch.objective import Objective, unroll, weights_and_biases
from bp_torch.ranks.shares import SharedObjective, SharedRows
from bp_torch.solvers.full_batch import FullBatch
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.reports import MOST_TO_RUN_AHEAD
from bp_torch.solvers.stochastic import Adapt, Stochastic
from bp_torch.solvers.stopping import Solver, Stopping
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import Array, Rows, plain_arithmetic, require_finite
from bp_torch.threads import one_thread
from bp_torch.weighting import ClassWeight

# Of the parameters' size, at the peak.
LBFGS_VECTORS = 38
_STOCHASTIC_VECTORS = 16
# The batch size times the bytes of the weights. Below it, passing data between cores costs more than it saves.
_WORTH_THREADS = 10**7


@dataclass(frozen=True)
class Progress:
    """Where a fit stands. An iteration is an accepted step; an evaluation is one cost and gradient.

    For sgd and adam they are an epoch and a batch. Between the first record and the last, `cost` is then the epoch's
    mean, and after the first, `gradient` is that of the latest batch.
    """

    cost: float
    iterations: int
    evaluations: int
    seconds: float
    stop_reason: StopReason | None  # None until the end
    params: Tensor = field(repr=False, compare=False)  # unrolled, like the gradient
    gradient: Tensor = field(repr=False, compare=False)
    validation_cost: float | None = None  # without the penalty
    best_iteration: int | None = None  # at the end, the one whose weights patience went back to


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
        X: Array | Rows,
        y: Array,
        lam: float,
        recipe: Recipe,
        kind: str | None = None,
        *,
        sample_weight: Array | None = None,
        class_weight: ClassWeight | None = None,
        validation: Sequence[Any] | None = None,
    ) -> None:
        self.net, self.recipe = net, recipe
        self._parameters = checked_parameters(net)
        kind = costs.default_kind(net.architecture.output) if kind is None else kind
        shape, like = net.architecture, net.weights[0]
        is_small = recipe.is_stochastic and recipe.batch_size * shape.parameter_count * like.itemsize < _WORTH_THREADS
        self.threads = one_thread if is_small and like.is_cpu else nullcontext
        with self.threads():
            self.objective = _objective(shape, X, y, lam, kind, like, sample_weight, class_weight)
            self.validation = None if validation is None else self.objective_on(validation)
        self.stopping = Stopping(self.objective, recipe, self.validation)
        self.adapt: Adapt | None = None  # it may wrap a stochastic solver's update
        self._start = State()
        self._at_rest: tuple[Progress, Solver] | None = None

    def go_on_from(self, state: State) -> None:
        """`net` must hold the weights that went with `state`. The solver takes its memory out of it."""
        if state.iterations > self.recipe.iterations:
            raise InputError(
                f"the run has taken {state.iterations} {self.recipe.unit}, and {self.recipe.iterations} were asked "
                "for; they count from its start, so ask for more"
            )
        self._start = state

    def state(self) -> State | None:
        """As of the last record, until the next iteration begins. None if the loop was left in mid-iteration."""
        if self._at_rest is None:
            return None
        at, solver = self._at_rest
        kept = solver.memory() | self.stopping.memory() if at.iterations else {}
        if at.params is not solver.params:  # the network ended with earlier weights
            kept["params"] = solver.params
        return State(at.iterations, at.evaluations, at.seconds, at.stop_reason, kept)

    def start_solver(self) -> Solver:
        params = unroll(self.net.thetas())
        if "params" in self._start.memory:
            params.copy_(self._start.memory["params"])
        trainable = None
        if not all(parameter.requires_grad for parameter in self._parameters):
            trainable = torch.zeros_like(params)
            for mask, parameter in _beside_parameters(trainable, self.net):
                mask.fill_(parameter.requires_grad)
        if self.recipe.is_stochastic:
            return Stochastic(self.objective, params, trainable, self.recipe, self.adapt)
        return FullBatch(self.objective, params, trainable, self.recipe)

    def run(self, watchers: Sequence[Watcher] = (), with_start: bool = True) -> Progress:
        """Train. Watchers see the start and each iteration, in inference mode. The network is set at the end."""
        progress = None
        with plain_arithmetic(self.objective.targets):
            try:
                records = self._records(with_start and bool(watchers))
                while progress is None or progress.stop_reason is None:
                    with self.threads():
                        progress = next(records)
                    for watcher in watchers:
                        watcher(progress)
            finally:
                if progress is not None:
                    store(progress.params, self.net)
        assert progress is not None
        # Tensors made in inference mode cannot be changed or differentiated outside it.
        return replace(progress, params=progress.params.clone(), gradient=progress.gradient.clone())

    def _records(self, with_start: bool) -> Iterator[Progress]:
        start, stopping = self._start, self.stopping
        self._started = time.perf_counter()
        solver = self.start_solver()
        iterations, stuck = start.iterations, None
        if start.memory:
            solver.recall(start.memory, start.evaluations)
            stopping.recall(start.memory)
            start.memory.clear()  # it is as large as the solver
        if iterations:
            self._started = time.perf_counter() - start.seconds
            # A stochastic solver's memory says whether it is stuck: one that only ended too high may recover.
            if start.stop_reason and start.stop_reason.is_final and not self.recipe.is_stochastic:
                stuck = start.stop_reason
        ends_apart = self.recipe.is_stochastic or self.recipe.patience is not None
        is_resumed = iterations > 0
        while True:
            validation_cost = self._validation_cost(solver.params)
            if not is_resumed:
                stopping.see(solver, iterations, validation_cost)
            is_resumed, reason = False, stuck or stopping.reason(solver, iterations)
            if (ends_apart or not reason) and (iterations or with_start):
                yield self._record(solver, iterations, None, solver.params, solver.cost, validation_cost)
            if reason:
                break
            self._at_rest = None
            if reason := solver.iterate():
                break
            iterations += 1

        params, cost, reason = solver.ending(reason)
        best_iteration = None
        if stopping.best is not None and reason not in (StopReason.TARGET_COST, StopReason.ALL_CORRECT):
            params, best_iteration = stopping.best, stopping.seen.best_iteration
            cost = self.objective.value(params)
        if params is not solver.params:
            validation_cost = self._validation_cost(params)
        last = self._record(solver, iterations, reason, params, cost, validation_cost)
        yield replace(last, best_iteration=best_iteration)

    def _record(
        self,
        solver: Solver,
        iterations: int,
        reason: StopReason | None,
        params: Tensor,
        cost: float,
        validation_cost: float | None,
    ) -> Progress:
        gradient = solver.gradient if params is solver.params else solver.gradient_at(params)
        seconds = time.perf_counter() - self._started
        progress = Progress(cost, iterations, solver.evaluations, seconds, reason, params, gradient, validation_cost)
        self._at_rest = progress, solver
        return progress

    def objective_on(self, rows: Sequence[Any]) -> Objective:
        """The same cost, without the penalty, on validation rows."""
        own = self.objective
        with validation_rows(rows) as (X, y, weights):
            return _objective(own.architecture, X, y, 0, own.kind, own.targets, weights, own.class_weights)

    def _validation_cost(self, params: Tensor) -> float | None:
        return None if self.validation is None else self.validation.value(params)


def as_the_caller(watcher: Watcher, net: Network) -> Watcher:
    """For a user's watcher: it finds the weights of that moment in the network, and autograd as it is now."""
    in_inference_mode, has_grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def watch(progress: Progress) -> None:
        with torch.inference_mode(in_inference_mode), torch.set_grad_enabled(has_grad):
            store(progress.params, net)
            watcher(progress)

    return watch


@contextmanager
def validation_rows(rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """X, y and their weights. A mistake that the block finds is said to be in them."""
    if not isinstance(rows, (tuple, list)) or len(rows) not in (2, 3):
        raise InputError(f"validation is a {type(rows).__name__}; expected (X, y) or (X, y, sample_weight)")
    try:
        yield (*rows, None)[:3]
    except InputError as error:
        raise InputError(f"in validation, {error}") from error


def _objective(architecture: Architecture, X: Array | Rows, *others: Any) -> Objective:
    return (SharedObjective if isinstance(X, SharedRows) else Objective)(architecture, X, *others)


def store(params: Tensor, net: Network) -> None:
    """Put unrolled weights in the network."""
    for values, parameter in _beside_parameters(params, net):
        parameter.detach().copy_(values)


def _beside_parameters(vector: Tensor, net: Network) -> Iterator[tuple[Tensor, Tensor]]:
    """Each of the network's parameters, after its part of an unrolled vector."""
    W, b = weights_and_biases(vector, net.architecture)
    return zip([*W, *b], [*net.weights, *net.biases], strict=True)


def require_memory(
    architecture: Architecture, rows: int, dtype: torch.dtype, device: torch.device, is_stochastic: bool
) -> None:
    """For the solver's vectors and the targets, which is all that training holds beside X that can be large."""
    vectors = _STOCHASTIC_VECTORS if is_stochastic else LBFGS_VECTORS
    values = vectors * architecture.parameter_count + rows * architecture.sizes[-1]
    if device.type == "cuda":
        values += rows * architecture.sizes[0]  # X has yet to move there
        if not is_stochastic and architecture.parameter_count <= MOST_TO_RUN_AHEAD:
            values += vectors * architecture.parameter_count  # the steps in hand, and the way back
    job = f"training {architecture} on {rows:,} rows"
    memory.require(values * dtype.itemsize, job, "use fewer hidden units, columns or classes", device)


def checked_parameters(net: Network) -> list[Tensor]:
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
