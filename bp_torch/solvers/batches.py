"""The cost and gradient of one mini-batch after another.

A batch's cost is the mean over its rows, and its penalty is the whole set's, so λ means the same at any size.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from torch import Tensor

from bp_torch.objective import Block, Objective
from bp_torch.tape import Tape

_LISTED = 1024  # batches at a time; a view of each row's number would outweigh a narrow table


class Batches:
    """Each gradient is at `params` as they then are: the caller changes them in place."""

    def __init__(self, objective: Objective, params: Tensor, size: int) -> None:
        self._objective, self._params, self.size = objective, params, min(size, objective.m)
        self.count = -(-objective.m // self.size)
        self._evaluators: dict[int, Callable[[Tensor], Tensor]] = {}
        self._sum = params.new_zeros((), dtype=torch.float64)  # of the costs of batches of one size
        self.mean_cost = params.new_zeros(())
        """Over the last epoch's examples, each as its batch found it, without the penalty."""

    def gradients(self, order: Tensor) -> Iterator[Tensor]:
        """One epoch, with the rows in this order. Each gradient may be overwritten by the next."""
        whole = len(order) - len(order) % self.size
        self.mean_cost = torch.zeros_like(self._sum)
        for batches in (*order[:whole].view(-1, self.size).split(_LISTED), order[None, whole:]):
            if size := batches.shape[1]:
                if size not in self._evaluators:
                    self._evaluators[size] = self._evaluator(size)
                self._sum.zero_()
                yield from map(self._evaluators[size], batches.unbind())
                self.mean_cost.add_(self._sum, alpha=size / len(order))

    def _evaluator(self, size: int) -> Callable[[Tensor], Tensor]:
        objective, X = self._objective, self._objective.X
        share = objective.m / objective.total / size
        sweep = partial(_sweep, objective, self._params, self._sum)
        if not isinstance(X, Tensor) or size > objective.block_rows:
            return lambda rows: sweep(objective.block(part, share) for part in rows.split(objective.block_rows))

        # The rows are copied to the same place each time, so that the work on them can be replayed.
        inputs, targets = X.new_empty(size, X.shape[1]), X.new_empty(len(objective.targets), size)
        shares = X.new_full((size,), share)
        copies = [(X, 0, inputs), (objective.targets, 1, targets)]
        if objective.weights is not None:
            copies.append((objective.weights * share, 0, shares))
        tape = Tape(partial(sweep, [Block(inputs.T, targets, shares[None])]))

        def evaluate(rows: Tensor) -> Tensor:
            for source, axis, place in copies:
                torch.index_select(source, axis, rows, out=place)
            return tape()

        return evaluate


def _sweep(objective: Objective, params: Tensor, total: Tensor, blocks: Iterable[Block]) -> Tensor:
    cost, gradient = objective.sweep(params, blocks, total)
    total.copy_(cost)
    return gradient
