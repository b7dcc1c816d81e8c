"""The cost and gradient of one mini-batch after another.

A batch's cost is the mean over its rows, and its penalty is the whole set's, so λ means the same at any size.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bp_torch.objective import Block, Objective, weights_and_biases
from bp_torch.tape import repeated

Evaluator = tuple[Callable[[Tensor], Tensor], Tensor]
"""From a batch's row numbers to its gradient; and where that adds up the batches' costs."""

_MANY = 5  # batches in an epoch; they are worth recording at once, and laying out by rows
_LISTED = 1024  # batches at a time; a view of each row's number would outweigh a narrow table


class Batches:
    """Each gradient is at `weights` as they then are: the caller changes them in place.

    For many dense batches both have each W row by row, with which the products are up to 15% quicker.
    """

    def __init__(self, objective: Objective, params: Tensor, size: int) -> None:
        self._objective, self.size = objective, min(size, objective.m)
        self.count = -(-objective.m // self.size)
        self.by_rows = isinstance(objective.X, Tensor) and self.count >= _MANY
        self.weights = self.laid_out(params)
        self._replays: dict[int, Evaluator] = {}
        self.mean_cost = params.new_zeros(())
        """Over the last epoch's examples, each as its batch found it, without the penalty."""

    def gradients(self, order: Tensor, is_first: bool) -> Iterator[Tensor]:
        """One epoch, with the rows in this order. Each gradient may be overwritten by the next."""
        whole = len(order) - len(order) % self.size
        self.mean_cost.zero_()
        for batches in (*order[:whole].view(-1, self.size).split(_LISTED), order[None, whole:]):
            if size := batches.shape[1]:
                # A first epoch may be the only one. A replay rounds otherwise, so this must not change on resuming.
                is_one_off = is_first and len(batches) < _MANY
                if is_one_off or not isinstance(self._objective.X, Tensor) or size > self._objective.block_rows:
                    evaluate, costs = self._in_blocks()
                else:
                    evaluate, costs = self._replays[size] = self._replays.get(size) or self._replay(size)
                costs.zero_()
                yield from map(evaluate, batches.unbind())
                self.mean_cost.add_(costs.sum(), alpha=size / len(order))

    def laid_out(self, unrolled: Tensor) -> Tensor:
        """A copy, in the layout of `weights`."""
        return self._copy(unrolled, False, self.by_rows)

    def unrolled(self, laid_out: Tensor) -> Tensor:
        return self._copy(laid_out, self.by_rows, False)

    def _copy(self, vector: Tensor, from_rows: bool, to_rows: bool) -> Tensor:
        copy, shape = vector.clone(), self._objective.architecture
        if from_rows != to_rows:
            sources = weights_and_biases(vector, shape, from_rows)[0]
            for source, place in zip(sources, weights_and_biases(copy, shape, to_rows)[0], strict=True):
                place.copy_(source)
        return copy

    def _in_blocks(self) -> Evaluator:
        total = self.weights.new_zeros(())

        def evaluate(rows: Tensor) -> Tensor:
            cost, gradient = self._objective.of_rows(self.weights, rows, self.by_rows)
            total.add_(cost)
            return gradient

        return evaluate, total

    def _replay(self, size: int) -> Evaluator:
        """The rows are copied to the same place each time."""
        objective, like = self._objective, self.weights
        features, *_, outputs = objective.architecture.sizes
        inputs, shares = like.new_zeros(size, features), like.new_full((size,), 1 / size)
        targets, costs = like.new_zeros(outputs, size), like.new_zeros(outputs, size)
        copies: list[tuple[Any, int, Tensor]] = [(objective.X, 0, inputs), (objective.targets, 1, targets)]
        if objective.weights is not None:
            copies.append((objective.weights / size, 0, shares))
        block = Block(inputs.T, targets, shares[None])
        sweep = repeated(partial(objective.sweep, self.weights, [block], costs.addcmul_, self.by_rows), may_merge=True)
        sweep()  # so that every batch is a replay, and rounds alike

        def evaluate(rows: Tensor) -> Tensor:
            for source, axis, place in copies:
                torch.index_select(source, axis, rows, out=place)
            return sweep()

        return evaluate, costs
